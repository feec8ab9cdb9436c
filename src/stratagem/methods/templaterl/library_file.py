"""Reads and writes a library's TOML file, keeping the user's comments."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import AoT

from stratagem.core.config import parse
from stratagem.core.files import parse_toml, read_text, write_text
from stratagem.methods.templaterl.library import FORMAT, STARTER, Library, Template

_HEADER = """\
# A Stratagem template library. Reword actions, and add, pin or disable templates, as you like;
# `stratagem library check FILE` reports mistakes.
"""
# A string, or else a comment as the first group.
_STRING = re.compile(
    r"(?s)\'{3}.*?\'{3,5}|\"{3}(?:\\.|.)*?\"{3,5}|\"(?:\\.|[^\"\n])*\"|'[^'\n]*'|(#[^\n]*)"
)


def library_text(path: Path) -> str:
    """Read a library's TOML from a file, a run folder, or `starter` for the shipped one."""
    if str(path) == "starter" and not path.exists():
        return as_text(STARTER)
    return read_text(path / "library.toml" if path.is_dir() else path)


def load_library(path: Path) -> Library:
    return parse_library(library_text(path), path)


def parse_library(text: str, place: object) -> Library:
    return parse(Library, parse_toml(text, FORMAT, place), str(place), locate=partial(_line, text))


def save_library(library: Library, path: Path, *sources: str) -> None:
    write_text(path, as_text(library, *sources))


def as_text(library: Library, *sources: str) -> str:
    """`library` as TOML, written over the first of `sources`, with the comments of them all."""
    document: Any = tomlkit.parse(sources[0] if sources else f"{_HEADER}format = {FORMAT}\n")
    before = parse_library(sources[0], "") if sources else None
    old, new = _tables(before) if before else {}, _tables(library)
    _update(document, old, new)
    _update_templates(document, before.templates if before else (), library.templates, sources[1:])
    text = tomlkit.dumps(document)
    kept = set(_comments(text))
    orphans = dict.fromkeys(c for source in sources for c in _comments(source) if c not in kept)
    return text + "".join(f"\n{comment}" for comment in orphans) + "\n" * bool(orphans)


def _tables(library: Library) -> dict[str, Any]:
    left_out = {"templates"} if library.fallbacks else {"templates", "fallbacks"}
    return library.model_dump(mode="json", exclude_none=True, exclude=left_out)


def _table(template: Template) -> dict[str, Any]:
    return template.model_dump(mode="json", exclude_defaults=True)


def _update(table: Any, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Write only the changed keys into `table`, so that the rest keeps its formatting."""
    for key in [key for key in table if key not in new and key in old]:
        del table[key]
    for key, value in new.items():
        if isinstance(value, Mapping) and key in table:
            _update(table[key], old.get(key, {}), value)
        elif old.get(key) != value:
            table[key] = _item(value, inline=isinstance(table, tomlkit.items.InlineTable))


def _update_templates(
    document: Any, old: Sequence[Template], new: Sequence[Template], donors: Sequence[str]
) -> None:
    if not (old or new):
        return
    if "templates" not in document:
        document.add(tomlkit.nl())
    tables = document.setdefault("templates", tomlkit.aot())
    wanted = {template.name: template for template in new}
    for at in reversed(range(len(old))):
        if template := wanted.pop(old[at].name, None):
            _update(tables[at], _table(old[at]), _table(template))
        else:
            del tables[at]
    donated: dict[str, tuple[Any, Template]] = {}
    for text in donors:
        theirs: Any = tomlkit.parse(text).get("templates", ())
        pairs = zip(theirs, parse_library(text, "").templates, strict=True)
        donated |= {template.name: (table, template) for table, template in pairs}
    in_tables = isinstance(tables, AoT)
    for name, template in wanted.items():
        table, was = donated.get(name, (None, None))
        if was and in_tables and isinstance(table, tomlkit.items.Table):
            _update(table, _table(was), _table(template))
        else:
            table = _item(_table(template), inline=not in_tables)
        tables.append(table)


def _item(value: Any, inline: bool = False) -> Any:
    if isinstance(value, Mapping):
        holds_tables = all(isinstance(inner, Mapping) for inner in value.values())
        table = tomlkit.inline_table() if inline else tomlkit.table(holds_tables)
        table.update({key: _item(inner, inline) for key, inner in value.items()})
        return table
    if isinstance(value, list) and sum(len(str(inner)) for inner in value) > 80:
        array = tomlkit.array()
        array.extend(value)
        return array.multiline(True)
    return _readable(value) if isinstance(value, str) and not inline else value


def _readable(text: str) -> Any:
    """`text` as a multi-line TOML literal where that is possible, to avoid escapes."""
    plain = text.replace("\n", "").isprintable() and "'" * 2 not in text
    if plain and "\n" in text.strip() and not text.endswith("'"):
        quotes = "'" * 3
        # TOML drops a line break that follows the opening quotes.
        return tomlkit.value(f"{quotes}\n{text}{quotes}")
    return text


def _comments(text: str) -> list[str]:
    return [found[1].strip() for found in _STRING.finditer(text) if found[1]]


def _line(text: str, key: str, cause: str) -> int | None:
    """The line number of a key such as `templates[2].pcc`, or else of its table."""
    key = key or "".join(re.findall(r"^templates\[\d+\]", cause)).replace("]", "].actions")
    parts = re.findall(r"[^.\[\]]+", key) + re.findall(r"^unknown key '(.*?)'", cause)
    # Blanked, so that an example's text is not taken for a table.
    bare = _STRING.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), text)
    found = None
    for before, part in zip(["", *parts], parts, strict=False):
        if part.isdigit() and before == "templates":
            starts = [*re.finditer(r"\[\[\s*templates", bare)] or [
                *re.compile(r"\{").finditer(bare, found or 0)
            ]
            match = starts[int(part) - 1] if int(part) <= len(starts) else None
        else:
            match = re.compile(rf"(?<![\w-]){re.escape(part)}\s*[=.\]]").search(bare, found or 0)
        found = match.start() if match else found
    return None if found is None else text.count("\n", 0, found) + 1
