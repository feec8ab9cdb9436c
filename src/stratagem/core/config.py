"""The base of every settings class, and readable messages for bad settings."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from stratagem.core.errors import StratagemError, suggest

T = TypeVar("T")
OneOrMore = Annotated[
    tuple[T, ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
    Field(min_length=1),
]


class Config(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in (known := [f.alias or name for name, f in cls.model_fields.items()]):
                raise ValueError(f"unknown key '{key}'. {suggest(key, known)}")
        return values

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


C = TypeVar("C", bound=Config)


def describe_keys(kind: type[Config]) -> Iterator[tuple[str, Any, str]]:
    """Each dotted key, with its default and its docstring, which a base class may hold."""
    for name, field in kind.model_fields.items():
        key = field.alias or name
        if isinstance(field.default, Config):
            stated = field.default.model_dump(exclude_unset=True)
            for inner, default, text in describe_keys(type(field.default)):
                yield f"{key}.{inner}", stated.get(inner, default), text
        else:
            declared = (getattr(base, "model_fields", {}).get(name) for base in kind.__mro__)
            text = next((each.description for each in declared if each and each.description), "")
            yield key, None if field.is_required() else field.default, " ".join(text.split())


def dotted_keys(kind: type[Config], prefix: str = "") -> list[str]:
    return [prefix + key for key, _, _ in describe_keys(kind)]


def parse(
    kind: type[C],
    values: Any,
    place: str,
    prefix: str = "",
    locate: Callable[[str, str], int | None] | None = None,
) -> C:
    """Validate `values`; `place` and `prefix` say where they came from. `locate` finds the line of
    a mistake from its key and its cause."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = prefix + "".join(
            f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in first["loc"]
        )
        if first["type"] == "value_error":
            cause = str(first["ctx"]["error"])
        elif first["type"] == "missing":
            cause = "this key is required. Add it."
        elif first["type"] == "too_short":
            cause = "this list is empty. Add an entry."
        else:
            cause = f"{first['msg'].replace('Input should', 'it should')}, not {first['input']!r}."
        given = first["input"]
        if first["loc"][-1:] == (0,) and isinstance(given, str) and "," in given:
            cause += f" Write several as a list: {json.dumps(re.split(' *, *', given))}."
        if locate and (line := locate(key.lstrip("."), cause)):
            place = f"{place}, line {line}"
        where = f"{place}, {key.lstrip('.')}" if key else place
        raise StratagemError(f"{where}: {cause}") from None


def differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> str:
    """The keys whose values changed, in words; empty when none did."""
    old, new = flatten(before), flatten(after)
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    return "; ".join(
        f"{key} was {_shown(old.get(key))} and is now {_shown(new.get(key))}" for key in changed[:5]
    )


def flatten(document: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in document.items():
        is_table = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{key}.") if is_table else {prefix + key: value}
    return flat


def _shown(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "unset" if value is None else f"{value!r:.120}"
