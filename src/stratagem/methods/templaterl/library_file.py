"""Reads and writes a library's TOML file, keeping the user's comments."""

import re
import tomllib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import AoT, InlineTable, Table

from stratagem.core.config import parse
from stratagem.core.errors import StratagemError
from stratagem.core.files import parse_toml, read_text, real_path, write_text
from stratagem.methods.templaterl.changes import merge
from stratagem.methods.templaterl.library import FORMAT, STARTER, Library, Template

_HEADER = """\
# A Stratagem template library. Reword actions, and add, pin or disable templates, as you like;
# `stratagem library check FILE` reports mistakes.
"""
# A string, or else a comment as the first group.
_STRING = re.compile(
    r"(?s)\'{3}.*?\'{3,5}|\"{3}(?:\\.|.)*?\"{3,5}|\"(?:\\.|[^\"\n])*\"|'[^'\n]*'|(#[^\n]*)"
)


def read_library_text(path: Path) -> str:
    """Read a library's TOML from a file, a run folder, or `starter` for the shipped one."""
    if str(path) == "starter" and not path.exists():
        return as_text(STARTER)
    return read_text(path / "library.toml" if path.is_dir() else path)


def load_library(path: Path) -> Library:
    return parse_library(read_library_text(path), path)


def parse_library(text: str, place: object) -> Library:
    return parse(
        Library, parse_toml(text, FORMAT, place), str(place), locate=partial(_find_line, text)
    )


def save_library(library: Library, path: Path, *sources: str) -> None:
    write_text(path, as_text(library, *sources))


def merge_libraries(first: Path, second: Path, out: Path) -> dict[str, str]:
    """Merge two library files into `out`. Returns the second's renamed actions."""
    check_free(out, first, second)
    texts = [read_library_text(first), read_library_text(second)]
    library, renamed = merge(*map(parse_library, texts, (first, second)))
    save_library(library, out, *texts)
    return renamed


def check_free(out: Path, *inputs: Path | None) -> None:
    """Raise if `out` exists, unless it is one of `inputs`, which asks for an update in place."""
    if out.is_dir() or (out.exists() and real_path(out) not in [real_path(p) for p in inputs if p]):
        raise StratagemError(f"{out} exists, and may hold your edits. Choose another --out file.")


def as_text(library: Library, *sources: str) -> str:
    """`library` as TOML, written over the first of `sources`, with the comments of them all."""
    first = sources[0] if sources else f"{_HEADER}format = {FORMAT}\n"
    before = parse_library(first, "") if sources else None
    if library == before and not sources[1:]:
        return first
    document: Any = tomlkit.parse(first if first.endswith("\n") else f"{first}\n")
    _update(document, _tables(before) if before else {}, _tables(library))
    if not before:
        document.add(tomlkit.nl()).add("templates", tomlkit.aot())
    tables = document["templates"]
    wanted = {template.name: template for template in library.templates}
    for at, old in reversed(list(enumerate(before.templates if before else ()))):
        if new := wanted.pop(old.name, None):
            _update(tables[at], _table(old), _table(new))
        else:
            del tables[at]
    # The other sources' own tables are taken over, with their comments.
    donated = {
        old.name: (table, _table(old))
        for source in sources[1:]
        for old, table in zip(
            parse_library(source, "").templates,
            tomlkit.parse(f"{source}\n").get("templates", ()),
            strict=True,
        )
        if isinstance(tables, AoT) and isinstance(table, Table)
    }
    for name, new in wanted.items():
        empty = tomlkit.table() if isinstance(tables, AoT) else tomlkit.inline_table()
        table, written = donated.get(name, (empty, {}))
        _update(table, written, _table(new))
        tables.append(table)
    text = tomlkit.dumps(document)
    kept = set(_comments(text))
    orphans = dict.fromkeys(c for source in sources for c in _comments(source) if c not in kept)
    return text + "".join(f"\n{comment}" for comment in orphans) + "\n" * bool(orphans)


def _tables(library: Library) -> dict[str, Any]:
    left_out = {"templates"} if library.kinds else {"templates", "kinds"}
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
            table[key] = _item(value, inline=isinstance(table, InlineTable))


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


def _find_line(text: str, key: str, cause: str) -> int | None:
    """The line of a key such as `templates[2].pcc`, or else of its table's first key. No TOML
    parser keeps positions, so the text is parsed with each key's line number added to its name."""
    key = key or "".join(re.findall(r"^templates\[\d+\]", cause)).replace("]", "].actions")
    lines = enumerate(text.split("\n"), 1)
    numbered = (re.sub(r"(?<=\w)(?=\s*=)", f"-line-{number}", line) for number, line in lines)
    item: Any = tomllib.loads("\n".join(numbered))
    found = ""
    for part in re.findall(r"[^.\[\]]+", key) + re.findall(r"^unknown key '(.*?)'", cause):
        if isinstance(item, list) and part.isdigit():
            item = item[int(part) - 1]
        elif isinstance(item, dict) and item:
            name = next((n for n in item if n.partition("-line-")[0] == part), None)
            item, found = item.get(name), name or next(iter(item))
    found = next(iter(item), found) if key and isinstance(item, dict) else found
    return int(line[1]) if (line := re.search(r"-line-(\d+)$", found)) else None
