"""`Row`, the record that every reader returns, and helpers that cite rows in messages."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from stratagem.core.errors import StratagemError

PLACES_SHOWN = 5
MAX_UNPACKED_BYTES = 1 << 30
TOO_LARGE = "it unpacks to more than 1 GiB. Unpack it, or save it as CSV or JSON Lines."


@dataclass(frozen=True, slots=True)
class Origin:
    """The file, sheet or data set that rows came from."""

    name: str
    unit: str = "row"
    """What row numbers count in messages: row, line or item."""
    path: Path | None = None
    separator: str | None = None
    """The CSV separator, or empty for a workbook. If not None, numbers may follow a locale."""
    revision: str | None = None
    """The commit of a data set from the hub."""


class Row(NamedTuple):
    """One record of a source: its cells by column name, and where it came from."""

    origin: Origin
    number: int
    cells: Mapping[str, Any]
    repeats: int | None = None
    """How many later duplicates of this row were skipped; None if no rows were skipped."""

    @property
    def place(self) -> str:
        return f"{self.origin.name}, {self.origin.unit} {self.number}"

    def error(self, message: object) -> StratagemError:
        return StratagemError(f"{self.place}: {message}")


def list_places(places: Sequence[str], unlisted: int = 0) -> str:
    """Format row locations for a message: 'a.csv, row 3, row 9; b.csv, row 2, and 40 more'."""
    by_file: dict[str, list[str]] = {}
    for place in places[:PLACES_SHOWN]:
        file, _, row = place.rpartition(", ")
        by_file.setdefault(file, []).append(row)
    shown = "; ".join(", ".join(filter(None, (file, *rows))) for file, rows in by_file.items())
    hidden = max(len(places) - PLACES_SHOWN, 0) + unlisted
    return f"{shown}, and {hidden:,} more" if hidden > 0 else shown


def warn_about(rows: Sequence[Row], message: str) -> None:
    if rows:
        logging.getLogger(__name__).warning(
            "%s: %s", list_places([row.place for row in rows]), message
        )


def excerpt(value: object) -> str:
    """Quote a value for a message, truncated to 60 characters."""
    text = str(value)
    return f"'{text}'" if len(text) <= 60 else f"'{text[:57]}...'"
