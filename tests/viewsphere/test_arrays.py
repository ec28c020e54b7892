import subprocess
import sys

HEAD = "from viewsphere.arrays import kernel\n"


def test_a_cached_kernel_follows_an_edit_to_one_that_it_calls_in_another_file(tmp_path):
    (tmp_path / "outer.py").write_text(
        f"{HEAD}from inner import value\n@kernel\ndef twice(): return 2 * value()"
    )
    for value in (1, 100):
        (tmp_path / "inner.py").write_text(f"{HEAD}@kernel\ndef value(): return {value}")
        line = [sys.executable, "-c", "import outer; print(outer.twice())"]
        assert int(subprocess.check_output(line, cwd=tmp_path)) == 2 * value
