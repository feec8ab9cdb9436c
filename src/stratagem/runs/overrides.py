"""Dotted keys, as `--set` gives them, applied to a document of settings."""

import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.files import TOO_DEEP

_QUOTED_DEFAULT = ('"default"', "'default'")


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse KEY=VALUE pairs. Lists, tables and quoted text are TOML; other values stay text."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise StratagemError(f"--set takes KEY=VALUE, as in seed=1, not '{assignment}'.")
        try:
            overrides[key.strip()] = _value(text)
        except RecursionError:
            raise StratagemError(f"--set {key:.80}: {TOO_DEEP}") from None
    return overrides


def _value(text: str) -> Any:
    if text in _QUOTED_DEFAULT:
        return text
    if text.startswith(("[", "{", '"', "'")):
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except ValueError:
            pass
    return text


def apply_overrides(document: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Set dotted keys in a copy. None or an unquoted `default` restores a key's default."""
    result = dict(document)
    for key, value in overrides.items():
        *parents, last = key.split(".")
        table = result
        for parent in parents:
            child = table.get(parent, {})
            if not isinstance(child, dict):
                raise StratagemError(f"Cannot set {key}: '{parent}' is a value, not a table.")
            table[parent] = dict(child)
            table = table[parent]
        word = value if isinstance(value, str) else None
        if value is None or word == "default":
            table.pop(last, None)
        else:
            table[last] = "default" if word in _QUOTED_DEFAULT else value
    return result


def check_keys(keys: Iterable[str], known: list[str]) -> None:
    """Raise for an unknown key. A table of known keys, or a path inside one's value, is valid."""
    for key in keys:
        if any(f"{key}.".startswith(f"{k}.") or k.startswith(f"{key}.") for k in known):
            continue
        # A right name in the wrong table is nearer than a look-alike in the right one.
        misplaced = [k for k in known if k.rpartition(".")[2] == key.rpartition(".")[2]]
        nearest = get_close_matches(key, misplaced or known, n=1, cutoff=0)[0]
        raise StratagemError(f"Unknown key '{key}'. Did you mean '{nearest}'?")
