"""Reads and writes a library's TOML file, keeping the user's comments."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from stratagem.core.config import parse
from stratagem.core.errors import StratagemError
from stratagem.core.files import parse_toml, read_text, real_path, write_text
from stratagem.methods.templaterl.changes import merged
from stratagem.methods.templaterl.library import FORMAT, STARTER, Library, Template

_HEADER = """\
# A Stratagem template library. Reword actions, and add, pin or disable templates, as you like;
# `stratagem library check FILE` reports mistakes.
"""
# A string, or else a comment as the first group.
_STRING = re.compile(
    r"(?s)\'{3}.*?\'{3,5}|\"{3}(?:\\.|.)*?\"{3,5}|\"(?:\\.|[^\"\n])*\"|'[^'\n]*'|(#[^\n]*)"
)
_HEADER_OR_STRING = re.compile(
    r"""(?ms)^[ \t]*(?P<brackets>\[\[?)[ \t]*["']?(?P<table>actions|fallbacks|search|templates)"""
    r"""["']?[ \t]*(?=[.\]])|""" + _STRING.pattern.removeprefix("(?s)")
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


def merge_libraries(first: Path, second: Path, out: Path) -> dict[str, str]:
    """Merge two library files into `out`. Returns the second's renamed actions."""
    check_free(out, first, second)
    texts = [library_text(first), library_text(second)]
    library, renamed = merged(*map(parse_library, texts, (first, second)))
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
    head, blocks = _split(first, before.templates if before else ())
    document: Any = tomlkit.parse(head)
    _update(document, _tables(before) if before else {}, _tables(library))
    if before and "templates" in document:
        _update_list(document["templates"], before.templates, library.templates)
        text = tomlkit.dumps(document)
    else:
        text = _joined([tomlkit.dumps(document), *_blocks(library.templates, blocks, sources[1:])])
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


class _Block(NamedTuple):
    """A template, and the text of its `[[templates]]` table."""

    template: Template
    text: str


def _split(text: str, templates: Sequence[Template]) -> tuple[str, dict[str, _Block]]:
    """A file's text without its template tables, and those by name. tomlkit is slow on a whole
    file, so it gets only the tables that change."""
    head, blocks = [], list[str]()
    headers = [found for found in _HEADER_OR_STRING.finditer(text) if found["table"]]
    for found, end in zip(headers, [*(h.start() for h in headers[1:]), None], strict=False):
        piece = text[found.start() : end]
        if found["table"] != "templates":
            head.append(piece)
        elif found["brackets"] == "[[":
            blocks.append(piece)
        else:
            blocks[-1] += piece
    if not blocks:
        return text, {}
    named = {t.name: _Block(t, block) for t, block in zip(templates, blocks, strict=True)}
    return _joined([text[: headers[0].start()], *head]), named


def _blocks(
    templates: Sequence[Template], own: Mapping[str, _Block], donors: Sequence[str]
) -> Iterator[str]:
    """Each template's table: those of `own` in their order, then the others."""
    known: dict[str, _Block] = {}
    for text in donors:
        known |= _split(text, parse_library(text, "").templates)[1]
    known |= own
    wanted = {template.name: template for template in templates}
    for name in [name for name in own if name in wanted] + [n for n in wanted if n not in own]:
        template, block = wanted[name], known.get(name)
        if block is None:
            tables = tomlkit.aot()
            tables.append(_item(_table(template)))
            yield "\n" + tomlkit.dumps({"templates": tables})
        elif block.template == template:
            yield block.text
        else:
            document: Any = tomlkit.parse(block.text)
            _update(document["templates"][0], _table(block.template), _table(template))
            yield tomlkit.dumps(document)


def _joined(pieces: Sequence[str]) -> str:
    return "".join(piece if piece.endswith("\n") else f"{piece}\n" for piece in pieces if piece)


def _update_list(tables: Any, old: Sequence[Template], new: Sequence[Template]) -> None:
    """Update templates that are written as one list of inline tables."""
    wanted = {template.name: template for template in new}
    for at in reversed(range(len(old))):
        if not (template := wanted.pop(old[at].name, None)):
            del tables[at]
        elif template != old[at]:
            _update(tables[at], _table(old[at]), _table(template))
    for template in wanted.values():
        tables.append(_item(_table(template), inline=True))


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
