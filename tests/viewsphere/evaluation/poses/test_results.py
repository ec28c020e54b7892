import csv
import io

import numpy as np
import pytest

from viewsphere.errors import InputError
from viewsphere.evaluation.poses.results import read_results, write_results

HEADER = "scene_id,im_id,obj_id,score,R,t,time"
ROW = "20,13,2,0.75,0.6 -0.8 0 0.8 0.6 0 0 0 1,-1.5 1e-05 700.25,1.5"
POSE = [[0.6, -0.8, 0, -1.5], [0.8, 0.6, 0, 1e-5], [0, 0, 1, 700.25], [0, 0, 0, 1]]


def saved(rows=(HEADER, ROW), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(row.split(",") for row in rows)
    return text.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        ROW,
        "\ufeff" + saved(quoting=csv.QUOTE_ALL),
        saved(delimiter="\t").replace("-1.5", "−1.5"),
        "sep=;\r\n" + saved(delimiter=";").replace("0.75", "0,75").replace(";1.5", ";1,5"),
        saved([HEADER + ",,", ",,,,,,,,", ROW + ",,", ",,,,,,,,"]),
        saved([HEADER.upper(), ROW.replace("20,13,2", "20.0,13.00,2E+00").replace(",-1.5", ",'-1.5")]),
        f'"{HEADER}"\n"{ROW}"\n',
        f"note,{HEADER}\nbest so far,{ROW}\n",
        "\n".join(",".join(row.split(",")[::-1]) for row in (HEADER, ROW)),
    ],
)
def test_a_file_saved_by_a_spreadsheet_gives_the_same_estimate(tmp_path, text):
    (path := tmp_path / "results.csv").write_bytes(text.encode())
    write_results(again := tmp_path / "again.csv", read_results(path))
    for [found] in map(read_results, (path, again)):
        assert (found.scene_id, found.im_id, found.obj_id) == (20, 13, 2)
        assert (found.score, found.seconds) == (0.75, 1.5) and np.array_equal(found.T_camera_model, POSE)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0 0 0 1,", "0 0 1,", "R has 8 numbers, not 9"),
        (" 700.25", "", "t has 2 numbers, not 3"),
        ("0 0 0 1,", "0 0 0 -1,", "R is not a rotation"),
        ("0.6 -0.8", "0.7 -0.8", "R is not a rotation"),
        ("700.25", "nan", "t is not finite"),
        ("0.75", "inf", "score is not finite"),
        ("-1.5 1e-05 700.25", "#NAME?", "t holds something that is not a number"),
        ("20,13", "20,13.5", "im_id must be a whole number"),
        ("0.75", "0,75", "8 cells, where 7 are expected"),
        ("0.75,", "", "6 cells, where 7 are expected"),
    ],
)
def test_a_malformed_row_is_refused_with_its_line(tmp_path, old, new, cause):
    (path := tmp_path / "results.csv").write_text("\n".join([HEADER, ROW, "", ROW.replace(old, new)]))
    with pytest.raises(InputError, match=rf"results\.csv, line 4: {cause}"):
        read_results(path)
