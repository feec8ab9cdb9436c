"""Read CSV and TSV files."""

import csv
import re
from contextlib import suppress
from pathlib import Path

from stratagem.core.errors import StratagemError
from stratagem.data.options import Options
from stratagem.data.readers.grid import TOP_ROWS, filled_lines, grid_rows, header_index
from stratagem.data.rows import Origin, Row

_SEPARATORS = "\t;|,"  # Ties go to the first: text holds commas far more often than tabs.
_QUOTED = re.compile(r'"[^"]*"|\'')
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n')
_LINE = re.compile(r".*\n|.+")
_SAMPLE_CHARACTERS = 20_000
_LONGEST_CELL = 16_000_000  # It may hold an image.


def read_delimited(text: str, path: Path, options: Options) -> list[Row]:
    if declared := _SEPARATOR_LINE.match(text):
        text = text[declared.end() :]
    separator = declared[1] if declared else _find_separator(text, path, options)
    previous_limit = csv.field_size_limit(_LONGEST_CELL)
    try:
        lines = filled_lines(_read_records(text, separator, path))
        return grid_rows(lines, Origin(str(path), "row", path, separator), options)
    finally:
        csv.field_size_limit(previous_limit)


def _find_separator(text: str, path: Path, options: Options) -> str:
    """Sniff the header; without a known one, the rows below any title."""
    # The sniffer would take an apostrophe for a quote, and count the commas in a quoted cell.
    sample = _QUOTED.sub(lambda cell: re.sub(r"\W", "", cell[0]), text[:_SAMPLE_CHARACTERS])
    top = [line for line in sample.split("\n") if re.search(f"[{_SEPARATORS}]", line)][:TOP_ROWS]
    index = header_index(list(enumerate(re.split(f"[{_SEPARATORS}]", s) for s in top)), options)
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff("\n".join(top) if index is None else top[index], _SEPARATORS).delimiter
    except csv.Error:
        return "\t" if ".tsv" in path.name.lower() else ","


def _read_records(text: str, separator: str, path: Path) -> list[list[str]]:
    records: list[list[str]] = []
    # Many programs write TSV with no quoting at all.
    for quote in ('"', None) if separator == "\t" else ('"',):
        lines, records = (line[0] for line in _LINE.finditer(text)), []
        # Strict, or one stray quote would swallow the rows after it.
        reader = csv.reader(
            lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True
        )
        with suppress(csv.Error):
            records.extend(reader)
            return records
    raise StratagemError(
        f"{path}, row {len(records) + 1}: a quoted cell is not closed properly, or a cell is over "
        f'{_LONGEST_CELL:,} characters. End it with ", and write a quote inside it as "".'
    )
