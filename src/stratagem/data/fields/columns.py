"""Look up columns by name, ignoring case and spacing. A dot reaches into a nested value."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from stratagem.core.errors import StratagemError, suggest
from stratagem.data.fields.cells import is_empty, unpacked
from stratagem.data.rows import Row, excerpt

_NAMES_SHOWN = 25
_ROWS_SEARCHED_FOR_NESTED_KEYS = 1000


def folded(name: object) -> str:
    """Normalise a name, so that 'Final Answer', 'final_answer' and 'finalAnswer' are equal."""
    return re.sub(r"[\W_]", "", str(name).replace("&", "and")).casefold()


class Column(NamedTuple):
    key: str
    inner_keys: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ".".join((str(self.key), *self.inner_keys))

    def read(self, row: Row) -> Any:
        value = row.cells.get(self.key)
        for key in self.inner_keys:
            value = unpacked(value)
            value = value.get(key) if isinstance(value, Mapping) else None
        return value


def first_value(columns: Iterable[Column], row: Row) -> Any:
    for column in columns:
        if not is_empty(value := column.read(row)):
            return value
    return None


class Columns:
    """The columns of some rows. In JSON, a column may be missing from any of them."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self._sample = rows[:_ROWS_SEARCHED_FOR_NESTED_KEYS]
        self.source = rows[0].origin.name
        self.keys = list(dict.fromkeys(chain.from_iterable(row.cells for row in rows)))
        self._by_name: dict[str, list[str]] = {}
        for key in self.keys:
            self._by_name.setdefault(folded(key), []).append(key)

    def named(self, *names: str) -> tuple[Column, ...]:
        """Every column with one of these names. A dot reaches into a nested value."""
        return tuple(column for name in names for column in self._named(name))

    def best(self, ranks: str) -> tuple[Column, ...]:
        """Return the best-ranked columns present. In 'a b=c d', a is first, and b ties with c."""
        return next(filter(None, (self.named(*rank.split("=")) for rank in ranks.split())), ())

    def best_filled(self, ranks: str) -> tuple[Column, ...]:
        """Like `best`, but a column that is empty in every row hides no other."""
        for rank in ranks.split():
            found = self.named(*rank.split("="))
            if found and any(first_value(found, row) is not None for row in self.rows):
                return found
        return self.best(ranks)

    def texts(self, column: Column) -> list[str]:
        return [str(cell) for row in self.rows if not is_empty(cell := column.read(row))]

    def required(self, name: str, option: str) -> Column:
        if name in self.keys:
            return Column(name)
        if found := self.named(name):
            return found[0]
        nearest = suggest(name, map(str, self.keys))
        raise StratagemError(
            f"{self.source}: {option}={name} names no column. {self.listed()}"
            + (f" {nearest}" if nearest.endswith("?") else " Name one of them.")
        )

    def listed(self) -> str:
        names = ", ".join(excerpt(key) for key in self.keys[:_NAMES_SHOWN]) or "none"
        return f"Columns found: {names}{', ...' if len(self.keys) > _NAMES_SHOWN else ''}."

    def _named(self, name: str) -> list[Column]:
        outer, *inner = name.split(".")
        flat = [Column(key) for key in self._by_name.get(folded(name), ())]
        if flat or not inner:
            return flat
        nested = (Column(key, tuple(inner)) for key in self._by_name.get(folded(outer), ()))
        return [c for c in nested if any(c.read(row) is not None for row in self._sample)]
