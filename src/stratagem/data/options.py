"""Parse `SOURCE::key=value,key=value`, and define the options for reading a source."""

import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, field_validator

from stratagem.core.config import Config
from stratagem.core.errors import StratagemError

# A comma that no `key=` follows belongs to the value, as in a file name.
_NEXT_OPTION = re.compile(r",(?=\s*[\w-]+\s*=)")
_LEVELS = re.compile(r"(\d{1,3})(?:-(\d{1,3}))?")


def _listed(value: Any) -> tuple[str, ...]:
    parts = value if isinstance(value, list | tuple | range) else str(value).split("+")
    return tuple(str(part).strip() for part in parts)


def _columns(value: Any) -> tuple[str, ...] | None:
    return () if value == "none" else None if value is None else _listed(value)


Text = Annotated[str, BeforeValidator(str)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
ColumnNames = Annotated[tuple[str, ...] | None, BeforeValidator(_columns)]
"""The columns of a field. None infers them; empty, written `none`, reads no column."""


class Purpose(NamedTuple):
    """What the caller needs of a source. It is not a user's option."""

    skips_repeats: bool = False
    needs_gold: bool = True
    verbatim_gold: bool = False


class Options(Config):
    """How to read a source. docs/data.md describes each option."""

    question: ColumnNames = None
    answer: ColumnNames = None
    choices: ColumnNames = None
    solution: ColumnNames = None
    thought: ColumnNames = None
    system: ColumnNames = None
    history: ColumnNames = None
    images: ColumnNames = None
    id: ColumnNames = None
    kind: ColumnNames = None
    label_base: Annotated[Literal["0", "1", "A", "text"], BeforeValidator(str)] | None = None
    """What a multiple-choice answer holds when the first option is right."""
    answer_list: Literal["all", "any"] = "all"
    """Whether a list in the answer cell is one answer, or several that are each right."""
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    table: Text | None = None
    """A sheet of a workbook, or one of several lists in a JSON file."""
    split: str | None = None
    config: Names = ()
    revision: Text | None = None
    level: tuple[int, ...] = ()
    subject: Names = ()
    _purpose: Purpose = Purpose()

    @property
    def purpose(self) -> Purpose:
        return self._purpose

    def for_purpose(self, purpose: Purpose) -> Self:
        copy = self.model_copy()
        copy._purpose = purpose
        return copy

    @field_validator("level", mode="before")
    @classmethod
    def _expand_ranges(cls, value: Any) -> list[int]:
        levels: list[int] = []
        for part in _listed(value):
            found = _LEVELS.fullmatch(part)
            span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else None
            if not span:
                raise ValueError(f"'{part}' is not a level. Write 5, 3-5 or 1+3.")
            levels += span
        return levels


def split_source(source: str) -> tuple[str, dict[str, str]]:
    name, _, written = source.partition("::")
    options: dict[str, str] = {}
    for pair in _NEXT_OPTION.split(written) if written.strip() else ():
        key, _, value = (part.strip() for part in pair.partition("="))
        if not key or not value or key in options:
            cause = f"'{key}' is given twice" if key in options else f"'{pair}' is not key=value"
            raise StratagemError(f"{source}: {cause}. Write SOURCE::key=value,key=value.")
        options[key] = value
    return name.strip(), options
