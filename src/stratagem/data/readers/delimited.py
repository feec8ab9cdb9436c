"""CSV and TSV, with the separator that the file shows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from stratagem.core.errors import StratagemError
from stratagem.data.limits import MAX_LINE_CHARACTERS
from stratagem.data.options import Options
from stratagem.data.readers.grid import (
    HEADER_SEARCH_ROWS,
    Line,
    filled_lines,
    grid_rows,
    header_index,
)
from stratagem.data.readers.streams import bounded_lines
from stratagem.data.rows import Origin, Row

_SEPARATORS = "\t;,|"  # Ties go to the first: text holds commas far more often than tabs.
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n')


def read_delimited(stream: TextIO, path: Path, options: Options) -> list[Row]:
    lines = bounded_lines(stream, path)
    top = list(islice(lines, 4 * HEADER_SEARCH_ROWS))
    previous_limit = csv.field_size_limit(MAX_LINE_CHARACTERS)
    try:
        if top and (declared := _SEPARATOR_LINE.fullmatch(top[0])):
            separator, top = declared[1], top[1:]
        else:
            separator = max(_SEPARATORS, key=lambda candidate: _fit(top, candidate, options))
        records = _records(chain(top, lines), separator, path)
        return grid_rows(filled_lines(records), Origin(str(path), "row", path, separator), options)
    finally:
        csv.field_size_limit(previous_limit)


def _fit(top: list[str], separator: str, options: Options) -> tuple[bool, int]:
    """Whether this separator gives a known header, and how many rows it splits alike."""
    lines: list[Line] = []
    with suppress(csv.Error):
        records = csv.reader(top, delimiter=separator, skipinitialspace=True)
        lines = list(islice(filled_lines(records), HEADER_SEARCH_ROWS))
    widths = Counter(len(cells) for _, cells in lines if len(cells) > 1)
    index = header_index(lines, options)
    has_header = index is not None and (len(lines[index][1]) > 1 or not widths)
    return has_header and bool(widths or separator == ","), max(widths.values(), default=0)


def _records(lines: Iterable[str], separator: str, path: Path) -> Iterator[list[str]]:
    number = 0
    try:
        # Strict, or one stray quote would swallow the rows after it.
        for record in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            number += 1
            yield record
    except csv.Error as error:
        raise StratagemError(
            f"{path}, row {number + 1}: a quoted cell is not closed properly ({error}). "
            'End it with ", and write a quote inside it as "".'
        ) from None
