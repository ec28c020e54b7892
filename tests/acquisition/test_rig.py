import pytest

from viewsphere.acquisition.rig import init_rig, load_rig
from viewsphere.configs import ready_names
from viewsphere.errors import InputError

WEBCAM = "sensors:\n  top: {driver: uvc}\n"


@pytest.mark.parametrize("name", sorted(set(ready_names("rigs")) - {"simulated-tabletop"}))
def test_every_ready_rig_loads_with_its_field(tmp_path, name):
    assert len(init_rig(tmp_path, name).field()) == 64


def test_init_overwrites_nothing_and_keeps_a_field_of_ones_own(tmp_path, cli):
    cli("field", "--diameter", 300, "--rim-height", 0, "--paper", "plotter", "-o", tmp_path / "field.cfg")
    own = (tmp_path / "field.cfg").read_bytes()
    cli("init", tmp_path, "--rig", "webcam")
    assert (tmp_path / "field.cfg").read_bytes() == own
    assert "already exists" in cli("init", tmp_path, "--rig", "tless", status=1).err
    assert list(load_rig(tmp_path).config.sensors) == ["webcam"]
    assert "realsense" in cli("init", tmp_path / "other", "--rig", "unknown", status=1).err
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("sensors: {}", "sensors"),
        (WEBCAM + "tabel: {driver: grbl}", "unknown key 'tabel'"),
        (WEBCAM + "table: {driver: grble}", "table: No driver 'grble'.*grbl"),
        (WEBCAM + "table: {driver: grbl, settings: {sped: 3}}", "table.settings: unknown key 'sped'"),
        (WEBCAM + "  top: {driver: uvc}", "given twice"),
        (WEBCAM + "  Top: {driver: uvc}", "differ only in case"),
        ("sensors:\n  ../up: {driver: uvc}", "pattern"),
    ],
)
def test_a_bad_rig_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "rig.yaml").write_text(text)
    with pytest.raises(InputError, match=f"rig.yaml.*{cause}"):
        load_rig(tmp_path)
