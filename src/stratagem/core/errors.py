"""The error that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class StratagemError(Exception):
    """Bad input or an unusable setting. The message names the cause, the place and the fix."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them when none is near."""
    names = list(known)
    if nearest := get_close_matches(name, names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}."
