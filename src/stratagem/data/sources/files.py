"""Find and read the data files of a path, a folder or a glob, selecting a split by file name."""

import glob
import logging
import re
from collections.abc import Iterable
from pathlib import Path

from stratagem.core.errors import StratagemError
from stratagem.data.fields.columns import folded
from stratagem.data.fields.names import names_question
from stratagem.data.options import Options
from stratagem.data.readers import SUFFIXES, format_suffix, read_file
from stratagem.data.rows import Row, list_places

_SPLITS = {
    "train": "train",
    "test": "test",
    "testmini": "testmini",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "dev",
}
_SIDE_FILES = ("logic_form.json", "dataset_info.json", "dataset_infos.json")
_logger = logging.getLogger(__name__)


def find_files(name: str) -> list[Path] | None:
    """List the data files that `name` matches. None if it is neither a path nor a glob."""
    path = Path(name).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        files = [file for file in path.rglob("*") if _is_data(file, file.relative_to(path).parts)]
    elif re.search(r"[*?[]", name):
        matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
        inside = (file for match in matches if match.is_dir() for file in match.rglob("*"))
        files = [file for file in {*matches, *inside} if _is_data(file, [file.name])]
    else:
        return None
    if not files:
        raise StratagemError(
            f"{name}: there is no data file there. Check the path; folders and patterns take "
            f"files that end in {', '.join(SUFFIXES)}, each also with .gz."
        )
    return sorted(files, key=_natural_order)


def read_files(
    files: list[Path], source: str, options: Options, usual_split: str | None
) -> dict[str, list[Row]]:
    """Read the files of the chosen split. Return each one's rows under a short unique name."""
    names = _short_names(files)
    chosen = _of_split(names, source, options.split, usual_split)
    tables = {names[file]: read_file(file, options) for file in chosen}
    others = [
        name for name, rows in tables.items() if rows and not names_question(rows[0].cells, options)
    ]
    if others and len(others) < sum(map(bool, tables.values())):
        _logger.warning(
            "%s: left out, because no column holds a question: %s.", source, list_places(others)
        )
        for name in others:
            del tables[name]
    return tables


def topics_of(path: Path) -> set[str]:
    """Subjects suggested by a file's name and folder: anatomy_test.csv gives anatomy."""
    stem = [word for word in _words(path.name.partition(".")[0]) if word not in _SPLITS]
    return {"".join(stem), folded(path.parent.name)}


def _of_split(
    names: dict[Path, str], source: str, asked: str | None, usual: str | None
) -> list[Path]:
    splits = {file: _split_of(name or file.name) for file, name in names.items()}
    found = sorted(set(filter(None, splits.values())))
    wanted = _SPLITS.get(asked or usual or "", asked)
    if wanted == "validation" and wanted not in found:
        wanted = "dev"
    if wanted in found:
        return [file for file, split in splits.items() if split == wanted]
    # A benchmark's local copy is taken to be of the split asked for, unless it says otherwise.
    if asked and (found or not usual):
        raise StratagemError(
            f"{source}: no file is named for split={asked}. "
            + (f"Choose from: {', '.join(found)}." if found else "Remove that option.")
        )
    if len(found) > 1:
        _logger.warning(
            "%s: the splits %s are read together. Add ::split=%s to read one.",
            *(source, " and ".join(found), found[-1]),
        )
    return list(names)


def _split_of(name: str) -> str | None:
    return next((_SPLITS[word] for word in reversed(_words(name)) if word in _SPLITS), None)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())


def _short_names(files: list[Path]) -> dict[Path, str]:
    if len(files) == 1:
        return {files[0]: ""}
    # In sorted order, what the first and the last share, all share.
    first, last = files[0].parts, files[-1].parts
    shared = next(i for i, pair in enumerate(zip(first, last, strict=False)) if len(set(pair)) > 1)
    return {file: "/".join(file.parts[shared:]) for file in files}


def _is_data(file: Path, parts: Iterable[str]) -> bool:
    # ~$ marks the lock file of a workbook that is open.
    is_hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in parts)
    is_readable = format_suffix(file) in SUFFIXES and file.name not in _SIDE_FILES
    return is_readable and not is_hidden and file.is_file()


def _natural_order(file: Path) -> list[tuple[str, str]]:
    """A sort key that puts 2.json before 10.json."""
    return [(re.sub(r"\d+", lambda n: n[0].zfill(20), part), part) for part in file.parts]
