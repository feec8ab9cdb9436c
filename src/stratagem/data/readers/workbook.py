"""Read Excel workbooks, taking each cell's value as the sheet displays it."""

import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import IO, Any

from stratagem.core.errors import StratagemError
from stratagem.data.fields.numbers import float_text
from stratagem.data.options import Options
from stratagem.data.readers.grid import TOP_ROWS, Line, filled_lines, grid_rows, header_index
from stratagem.data.readers.tables import choose_table
from stratagem.data.rows import MAX_UNPACKED_BYTES, TOO_LARGE, Origin, Row


def read_workbook(stream: IO[bytes], path: Path, options: Options) -> list[Row]:
    # openpyxl warns of every style and extension that it drops.
    with warnings.catch_warnings(action="ignore"):
        try:
            return _read(stream, path, options)
        except StratagemError:
            raise
        except Exception as error:  # A damaged workbook fails in its zip, its XML or openpyxl.
            raise StratagemError(
                f"{path}: this is not a readable xlsx workbook ({str(error)[:200]}). "
                "Save it as plain .xlsx, with no password."
            ) from None


def _read(stream: IO[bytes], path: Path, options: Options) -> list[Row]:
    import openpyxl

    if sum(part.file_size for part in zipfile.ZipFile(stream).infolist()) > MAX_UNPACKED_BYTES:
        raise StratagemError(f"{path}: {TOO_LARGE}")
    book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    tops = {s.title: list(islice(_lines(s), TOP_ROWS)) for s in book.worksheets}
    names = [name for name, top in tops.items() if top]
    if not names:
        return []
    likely = [name for name in names if header_index(tops[name], options) is not None]
    name = choose_table(path, names, likely, options)
    shown = str(path) if len(names) == 1 else f"{path}, sheet {name}"
    return grid_rows(_lines(book[name]), Origin(shown, "row", path, ""), options)


def _lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would drop rows.
    return filled_lines([_displayed_value(cell) for cell in cells] for cells in sheet.iter_rows())


def _displayed_value(cell: Any) -> Any:
    """A cell as displayed: 25% or 1/3, rather than the decimal that Excel stores."""
    value = cell.value
    if isinstance(value, datetime) and value.time() == time():
        return value.date()
    if isinstance(value, time):
        return f"{value.hour}:{value:%M:%S}".removesuffix(":00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    if cell.number_format.endswith("%"):
        return f"{float_text(_to_excel_precision(value * 100))}%"
    if "?/" in cell.number_format:
        return str(Fraction(value).limit_denominator(10_000))
    return _to_excel_precision(value) if isinstance(value, float) else value


def _to_excel_precision(value: float) -> float:
    return float(f"{value:.15g}")
