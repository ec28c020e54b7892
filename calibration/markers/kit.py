"""The files that `viewsphere field` writes: a field file, its sheets and the calibration boards."""

from pathlib import Path

from viewsphere.calibration.intrinsics.board import DEFAULT_DICTIONARY, Board
from viewsphere.calibration.markers.design import TableShape
from viewsphere.calibration.markers.field import MarkerField, board_field, encode_field, parse_field
from viewsphere.calibration.markers.pages import PLOTTER
from viewsphere.calibration.markers.sheets import board_sheet, field_sheets, fits_on
from viewsphere.errors import InputError
from viewsphere.io.documents import read_text, validate
from viewsphere.io.outputs import PDF, UNSEALED, Output, check_outputs, write_together


class FieldKit:
    """A field file, and the PDF files beside it."""

    def __init__(self, path: Path, with_calibration_boards: bool = True) -> None:
        """`path` names the field file. Raises InputError if it or a PDF beside it may not be written."""
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file, such as {path / 'field.cfg'}.")
        path = path.with_suffix(".cfg") if path.suffix.lower() == ".pdf" else path
        # Whoever wrote a field file, it is replaced only by the same field or on request.
        self._field_file = Output(path, "field", UNSEALED, _is_field)
        endings = ("", "-checkerboard", "-charuco") if with_calibration_boards else ("",)
        self._pdfs = [Output(path.with_name(f"{path.stem}{ending}.pdf"), "field", PDF) for ending in endings]
        check_outputs(self._field_file, *self._pdfs)

    def write(
        self, table: TableShape, field: MarkerField, board: Board, paper: str = "a4", replace: bool = False
    ) -> list[Path]:
        """Writes a table's field and both calibration boards. Returns the files' paths."""
        self._check_replaceable(field, replace)
        charuco = validate(Board, {**dict(board), "dictionary": DEFAULT_DICTIONARY}, "The ChArUco board")
        sheets = [field_sheets(table, field, paper), board_sheet(board, paper), board_sheet(charuco, paper)]
        return self._write(field, sheets)

    def write_board(self, board: Board, paper: str = "a4", replace: bool = False) -> list[Path]:
        """Writes a board as the field. One that is too large for the `paper` gets a page of its own size."""
        field = board_field(board)
        self._check_replaceable(field, replace)
        return self._write(field, [board_sheet(board, paper if fits_on(board, paper) else PLOTTER)])

    def _check_replaceable(self, field: MarkerField, replace: bool) -> None:
        path = self._field_file.path
        if path.exists() and not replace and read_text(path) not in ("", encode_field(field)):
            raise InputError(
                f"{path} holds another field, which may be glued to a table. Choose a new name,"
                " or add --force."
            )

    def _write(self, field: MarkerField, sheets: list[bytes]) -> list[Path]:
        contents: dict[Output, bytes | str] = {self._field_file: encode_field(field)}
        contents.update(zip(self._pdfs, sheets, strict=True))
        write_together(contents)
        return [output.path for output in contents]


def _is_field(content: bytes) -> bool:
    try:
        parse_field(content.decode("utf-8-sig", "replace"), Path())
    except InputError:
        return False
    return True
