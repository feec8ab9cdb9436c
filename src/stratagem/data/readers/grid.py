"""Turn the cells of a CSV file or a sheet into rows: find the header and name the columns."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from string import ascii_uppercase
from typing import Any

from stratagem.data.fields.columns import folded
from stratagem.data.fields.names import names_answer, names_question
from stratagem.data.fields.schema import SENTENCE
from stratagem.data.options import Options
from stratagem.data.rows import Origin, Row, excerpt, warn_about

Line = tuple[int, list[Any]]
"""A row's number as the spreadsheet shows it, and its cells."""

TOP_ROWS = 50  # How many rows are searched for the header.
_LONGEST_NAME = 200
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.IGNORECASE)
_ID = re.compile(r"[\w.-]*", re.ASCII)


def filled_lines(grid: Iterable[Sequence[Any]]) -> Iterator[Line]:
    """Number the rows. Drop empty rows, trailing empty cells and Markdown code fences."""
    for number, cells in enumerate(grid, 1):
        filled = list(cells)
        while filled and _is_blank(filled[-1]):
            filled.pop()
        if filled and not (len(filled) == 1 and str(filled[0]).startswith("```")):
            yield number, filled


def header_index(lines: Sequence[Line], options: Options) -> int | None:
    """Find the header, if any. Titles and notes above it may contain column names too."""
    asking = [
        (index, cells)
        for index, (_, cells) in enumerate(lines)
        if all(len(str(cell)) <= _LONGEST_NAME for cell in cells) and names_question(cells, options)
    ]
    complete = (index for index, cells in asking if len(cells) > 1 and names_answer(cells, options))
    widest = max((len(cells) for _, cells in lines), default=0)
    # Lower down, a lone "text" or "Q" is more likely a value than a column's name.
    partial = (
        index for index, cells in asking if index == 0 or (index < 5 and len(cells) == widest)
    )
    return next(chain(complete, partial), None)


def grid_rows(lines: Iterator[Line], origin: Origin, options: Options) -> list[Row]:
    top = list(islice(lines, TOP_ROWS))
    if not top:
        return []
    start, names, has_header = _layout(top, origin, options)
    header = top[start][1] if has_header else None
    rows = []
    for number, cells in chain(top[start + has_header :], lines):
        if cells == header:  # Files that were joined end to end repeat it.
            continue
        row = Row(origin, number, dict(zip(names, chain(cells, [None] * len(names)), strict=False)))
        if len(cells) > len(names) and origin.separator:
            raise row.error(
                f"there are {len(cells)} cells for {len(names)} columns. Put double quotes around "
                f"a text or number that contains {origin.separator!r}."
            )
        rows.append(row)
    if rows and _TOTAL.fullmatch(_first_text(rows[-1])):
        warn_about([rows.pop()], "this is a row of totals, so it is left out.")
    return rows


def _layout(top: list[Line], origin: Origin, options: Options) -> tuple[int, list[str], bool]:
    """Return the table's first line, its column names, and whether that line is a header."""
    width = max(len(cells) for _, cells in top)
    below_title = next((index for index, (_, cells) in enumerate(top) if len(cells) > 1), 0)
    if options.question and all(name.isdecimal() for name in options.question):
        return below_title, [str(number + 1) for number in range(width)], False
    index = header_index(top, options)
    opens_with_sentence = SENTENCE.search(str(top[below_title][1][0])[:1000])
    # A row with the option "Exercise" and the key A resembles a header.
    may_be_data = not options.question and (index != below_title or opens_with_sentence)
    if may_be_data and _is_question_options_letter(top[below_title:], width):
        return below_title, ["question", *ascii_uppercase[: width - 2], "answer"], False
    if index is None and width == 2 and opens_with_sentence and not options.question:
        logging.getLogger(__name__).warning(
            "%s: there is no header, so the columns are read as question and answer. "
            "Add ::question=1,answer=2 to confirm that, or a header.",
            origin.name,
        )
        return below_title, ["question", "answer"], False
    index = below_title if index is None else index
    return index, _names(Row(origin, top[index][0], {}), top[index][1], options), True


def _is_question_options_letter(lines: Sequence[Line], width: int) -> bool:
    """Whether the rows have MMLU's headerless layout: question, options, answer letter."""
    letters = list(ascii_uppercase[: width - 2])
    keyed = [len(cells) == width and str(cells[-1]).strip() in letters for _, cells in lines]
    starts_with_ids = all(_ID.fullmatch(str(cells[0])) for _, cells in lines)
    return 3 < width <= 28 and keyed[0] and sum(keyed) * 2 > len(keyed) and not starts_with_ids


def _names(header: Row, cells: Sequence[Any], options: Options) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(cells, 1):
        name = "" if cell is None else str(cell).strip()
        if name in names and (names_question([name], options) or names_answer([name], options)):
            raise header.error(f"two columns are called {excerpt(name)}. Rename one.")
        names[name if folded(name) and name not in names else f"column {number}"] = None
    return list(names)


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _first_text(row: Row) -> str:
    return next((str(cell).strip() for cell in row.cells.values() if not _is_blank(cell)), "")
