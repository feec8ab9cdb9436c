"""Read JSON Lines and JSON: lists of objects, wrapped lists and the layouts that pandas writes."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.files import TOO_DEEP
from stratagem.data.fields.names import names_answer, names_question
from stratagem.data.options import Options
from stratagem.data.readers.tables import choose_table
from stratagem.data.rows import Origin, Row, excerpt

_DECODER = json.JSONDecoder(strict=False)  # A tab typed into a string is no reason to stop.
_OBJECT_PER_LINE = re.compile(r"\s*+\{ *\S")
_VALUE_START = re.compile(r"\S")


def read_json(text: str, path: Path, options: Options) -> list[Row]:
    if _OBJECT_PER_LINE.match(text) and re.search(r"\.(jsonl|ndjson)", path.name.lower()):
        origin, lines = Origin(str(path), "line", path), enumerate(text.split("\n"), 1)
        return [_row(origin, n, value) for n, line in lines for value in _values(line, path, n)]
    values = list(_values(text, path, 1))
    origin = Origin(str(path), "item", path)
    items = _items(values[0], path, options) if len(values) == 1 else values
    return [_row(origin, number, value) for number, value in enumerate(items, 1)]


def _values(text: str, path: Path, first_line: int) -> Iterator[Any]:
    end = 0
    while start := _VALUE_START.search(text, end):
        try:
            value, end = _DECODER.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            near = " ".join(text[max(error.pos - 20, 0) : error.pos + 20].split())
            raise StratagemError(
                f"{path}, line {first_line + error.lineno - 1}: this is not valid JSON at column "
                f"{error.colno} ({error.msg.removesuffix(' at')}). Correct it near {excerpt(near)}."
            ) from None
        except RecursionError:
            raise StratagemError(f"{path}, line {first_line}: {TOO_DEEP}") from None
        except ValueError:
            raise StratagemError(
                f"{path}, line {first_line}: a number has too many digits. Put it in quotes."
            ) from None
        yield value


def _items(document: Any, path: Path, options: Options) -> list[Any]:
    """Find the rows in a JSON document: a list, a wrapped list, columns, or objects by id."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if _is_list(document.get("columns"), str) and _is_list(document.get("data"), list):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    lists = {key: value for key, value in document.items() if _is_list(value, dict)}
    likely = [key for key, rows in lists.items() if names_question(rows[0], options)]
    is_row_like = names_question(document, options)
    # A problem's own lists, such as options with a "text" each, can resemble tables.
    is_problem = is_row_like and names_answer(document, options)
    if (likely and not is_problem) or (lists and not is_row_like):
        return lists[choose_table(path, list(lists), likely, options)]
    if is_row_like:
        return _from_columns(document) or [document]
    if _is_list(list(document.values()), dict):
        return [row if "id" in row else {**row, "id": key} for key, row in document.items()]
    return [document]


def _from_columns(document: dict[str, Any]) -> list[dict[str, Any]]:
    """Transpose {"question": [...], ...} or pandas' {"question": {"0": ...}} to rows; else []."""
    columns = list(document.values())
    if _is_list(columns, dict) and all(c.keys() == columns[0].keys() for c in columns):
        return [{name: document[name][key] for name in document} for key in columns[0]]
    is_chat = any(_is_list(column, dict) and "role" in column[0] for column in columns)
    if _is_list(columns, list) and len(set(map(len, columns))) == 1 and not is_chat:
        return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    return []


def _is_list(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(x, kind) for x in value)


def _row(origin: Origin, number: int, value: Any) -> Row:
    row = Row(origin, number, value)
    if not isinstance(value, dict):
        raise row.error(
            f'{excerpt(value)} is not an object. Write {{"question": ..., "answer": ...}}.'
        )
    return row
