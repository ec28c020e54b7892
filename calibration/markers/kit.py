"""The files that `viewsphere field` writes: a field file, its sheets and both calibration boards."""

from pathlib import Path

from viewsphere.calibration.intrinsics.board import DEFAULT_DICTIONARY, Board
from viewsphere.calibration.markers.design import TableShape
from viewsphere.calibration.markers.field import MarkerField, encode_field, parse_field
from viewsphere.calibration.markers.sheets import board_sheet, field_sheets
from viewsphere.errors import InputError
from viewsphere.io.documents import read_text, validate
from viewsphere.io.outputs import PDF, UNSEALED, Output, check_outputs, write_together


class FieldKit:
    def __init__(self, path: Path) -> None:
        """`path` names the field file. Raises InputError if it or a PDF beside it may not be written."""
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file, such as {path / 'field.cfg'}.")
        path = path.with_suffix(".cfg") if path.suffix.lower() == ".pdf" else path
        # Whoever wrote a field file, it is replaced only by the same field or on request: see `write`.
        self._field_file = Output(path, "field", UNSEALED, _is_field)
        self._sheets, self._checkerboard, self._charuco = pdfs = [
            Output(path.with_name(f"{path.stem}{ending}.pdf"), "field", PDF)
            for ending in ("", "-checkerboard", "-charuco")
        ]
        check_outputs(self._field_file, *pdfs)

    def write(
        self, table: TableShape, field: MarkerField, board: Board, paper: str = "a4", replace: bool = False
    ) -> list[Path]:
        """Returns the files' paths. Another field's file is replaced only with `replace`."""
        path, text = self._field_file.path, encode_field(field)
        if path.exists() and not replace and read_text(path) not in ("", text):
            raise InputError(
                f"{path} holds another field, which may be glued to a table. Choose a new name,"
                " or add --force."
            )
        charuco = validate(Board, {**dict(board), "dictionary": DEFAULT_DICTIONARY}, "The ChArUco board")
        contents: dict[Output, bytes | str] = {
            self._field_file: text,
            self._sheets: field_sheets(table, field, paper),
            self._checkerboard: board_sheet(board, paper),
            self._charuco: board_sheet(charuco, paper),
        }
        write_together(contents)
        return [output.path for output in contents]


def _is_field(content: bytes) -> bool:
    try:
        parse_field(content.decode("utf-8-sig", "replace"), Path())
    except InputError:
        return False
    return True
