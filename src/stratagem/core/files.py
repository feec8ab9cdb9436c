"""File helpers: atomic writes, format version checks, folder locks and an append-only log."""

import json
import logging
import os
import shutil
import tomllib
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from stratagem.core.errors import StratagemError

TOO_DEEP = "values are nested too deeply. Flatten or remove them."


def check_format(document: Mapping[str, Any], newest: int, place: object) -> None:
    found = document.get("format", 1)
    if type(found) is not int or found < 1:
        raise StratagemError(f"{place}: format is {found!r}. Write format = {newest}.")
    if found > newest:
        raise StratagemError(
            f"{place} has format {found}, and this Stratagem reads up to format {newest}. "
            "Upgrade Stratagem to open it."
        )


def cannot_write(path: Path, error: BaseException) -> StratagemError:
    return StratagemError(
        f"Cannot write {path}: {error}. Free some disk space, then run the same command to resume."
    )


def real_path(path: Path) -> Path:
    """`path`, absolute and without links."""
    real = Path(os.path.realpath(path))
    if any(each.is_symlink() for each in (real, *real.parents)):
        raise StratagemError(f"{path} is a link that leads back to itself. Choose another path.")
    return real


def check_holds_weights(folder: Path) -> None:
    """Refuse a folder to which safetensors cannot write."""
    try:
        str(real_path(folder)).encode()
    except UnicodeEncodeError:
        raise StratagemError(
            f"The path of {folder} is not UTF-8, which model files need. Choose another folder."
        ) from None


def checksum(path: Path) -> int:
    total = 0
    with path.open("rb") as file:
        while block := file.read(1 << 24):
            total = zlib.crc32(block, total)
    return total


def partial_path(path: Path) -> Path:
    """Where `path` is written until it is whole."""
    return path.with_name(f".{path.name}.partial")


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        with partial.open("w", encoding="utf-8", newline="\n") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(document, indent=2) + "\n")


def read_json(path: Path, newest: int) -> dict[str, Any]:
    try:
        document = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise StratagemError(f"{path} is damaged ({error}). Restore it from a copy.") from None
    check_format(document, newest, path)
    return document


def read_text(path: Path) -> str:
    if not path.is_file():
        raise StratagemError(f"There is no file {path}. Check the path.")
    return decode_text(path.read_bytes(), path)


def decode_text(raw: bytes, place: object) -> str:
    from bs4 import UnicodeDammit

    if not raw:
        return ""
    decoded = UnicodeDammit(raw, user_encodings=[json.detect_encoding(raw), "windows-1252"])
    if not str(decoded.original_encoding).startswith("utf"):
        logging.getLogger(__name__).warning(
            "%s: this is not UTF-8, and is read as %s. If that is wrong, save it as UTF-8.",
            *(place, decoded.original_encoding),
        )
    return decoded.unicode_markup or ""


def read_toml(path: Path, newest: int) -> dict[str, Any]:
    return parse_toml(read_text(path), newest, path)


def parse_toml(text: str, newest: int, place: object) -> dict[str, Any]:
    try:
        document = tomllib.loads(text)
        repr(document)  # Dotted keys nest without recursion, and would overflow a later message.
    except ValueError as error:
        raise StratagemError(f"{place} is not valid TOML: {error}. Correct that line.") from None
    except RecursionError:
        raise StratagemError(f"{place}: {TOO_DEEP}") from None
    check_format(document, newest, place)
    return document


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A scratch folder that takes the place of `path` once the block has filled it."""
    partial = partial_path(path)
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    by_umask = partial.stat().st_mode & 0o666
    try:
        yield partial
        for written in filter(Path.is_file, partial.rglob("*")):
            # safetensors makes its files private. Some file systems have no modes.
            with suppress(OSError):
                written.chmod(by_umask)
            with written.open("r+b") as file:
                os.fsync(file.fileno())
        shutil.rmtree(path, ignore_errors=True)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep a second process from writing to `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise StratagemError(
            f"Another process is writing to {folder}. Wait for it, or choose another folder."
        ) from None
    with held:
        yield


class Journal:
    """An append-only JSON Lines file. A last line that a crash cut short is ignored."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def append(self, records: Iterable[Mapping[str, Any]]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.writelines(json.dumps(record).encode() + b"\n" for record in records)

    def rewind(self, size: int) -> None:
        if self.size > size:
            os.truncate(self.path, size)

    def repair(self) -> None:
        """Drop a cut line, so that the next record starts on a line of its own."""
        if self.size:
            with self.path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as text:
                whole = text.rfind(b"\n") + 1
            self.rewind(whole)

    def sync(self) -> None:
        if self.size:
            with self.path.open("r+b") as file:
                os.fsync(file.fileno())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for number, line in enumerate(self._whole_lines(), 1):
            try:
                yield json.loads(line)
            except ValueError:
                raise StratagemError(
                    f"{self.path}, line {number} is damaged. Delete that line and run again."
                ) from None

    def _whole_lines(self) -> Iterator[bytes]:
        if self.path.exists():
            with self.path.open("rb") as file:
                yield from (line for line in file if line.endswith(b"\n"))
