"""Open a data file as bytes or text: decompress gzip, decode, and enforce the size limits."""

import gzip
import io
import json
import logging
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import IO, TextIO, TypeVar, cast

from stratagem.core.errors import StratagemError
from stratagem.core.files import UNAMBIGUOUS_ENCODINGS
from stratagem.data.limits import (
    MAX_EMPTY_CHARACTERS,
    MAX_EMPTY_LINES,
    MAX_LINE_CHARACTERS,
    MAX_WHOLE_FILE_BYTES,
    TOO_LARGE,
)

T = TypeVar("T")

UNPACKING_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)
_BEST_DEFLATE_RATIO = 1032
_FILLER = ' \t\r\n,;|"\ufeff'
# Western text has a special character here and there. Runs of them mean another script, and
# valid UTF-8 among them means a damaged UTF-8 file. (chardet misreads a lone ° or è.)
_NOT_WINDOWS_1252 = re.compile(
    rb"[\x80-\xff]{4}|(?:[\x80-\xff][\x40-\xff]){4}|[\xc2\xc3][\x80-\xbf]|[\x00\x81\x8d\x8f\x90\x9d]"
)


def first_bytes(path: Path) -> bytes:
    with _open(path) as stream:
        return stream.read(512)


def seekable(path: Path) -> IO[bytes]:
    """Open a file for random access, as Parquet and xlsx need. Gzip is unpacked in memory."""
    stream = _open(path)
    if not isinstance(stream, gzip.GzipFile):
        return stream
    with stream:
        check_unpacked_size(path)
        return io.BytesIO(stream.read())


def check_unpacked_size(path: Path) -> None:
    """Refuse a file that is too large to read whole, without holding any of it."""
    if (stored := path.stat().st_size) * _BEST_DEFLATE_RATIO <= MAX_WHOLE_FILE_BYTES:
        return
    with _open(path) as stream, path.open("rb") as raw:
        # gzip ends with its size modulo 4 GiB. A file that is cut short ends with anything, so that
        # counts only once a good part has unpacked.
        raw.seek(-4, io.SEEK_END)
        stated = (
            int.from_bytes(raw.read(), "little") if isinstance(stream, gzip.GzipFile) else stored
        )
        most = MAX_WHOLE_FILE_BYTES // (8 if stated > MAX_WHOLE_FILE_BYTES else 1)
        sizes = accumulate(map(len, iter(partial(stream.read, 1 << 20), b"")))
        if any(size > most for size in sizes):
            raise StratagemError(f"{path}: {TOO_LARGE}")


def read_text(path: Path, encoding: str | None, parse: Callable[[TextIO], T]) -> T:
    """Call `parse` on the file's text. Without `encoding`, detect it, and warn of any guess."""

    def attempt(name: str) -> T:
        if not encoding and name not in UNAMBIGUOUS_ENCODINGS:
            logging.getLogger(__name__).warning(
                "%s: the encoding is guessed to be %s. Add ::encoding=NAME to set it.", path, name
            )
        with _open(path) as binary, io.TextIOWrapper(binary, encoding=name) as stream:
            return parse(stream)

    name = encoding or _unicode_encoding(first_bytes(path))
    try:
        "".encode(name)
    except LookupError:
        raise StratagemError(
            f"{path}: encoding={encoding} is unknown. Use a name such as cp1252, gbk or shift_jis."
        ) from None
    try:
        return attempt(name)
    except UnicodeError:
        line, looks_western = _scan_non_utf8(path)
    is_default = not encoding and name == "utf-8"
    if is_default and looks_western:
        return attempt("windows-1252")
    raise StratagemError(
        f"{path}{f', line {line}' if is_default else ''}: this is not {name.upper()} text. "
        "Save the file as UTF-8, or name its encoding, as in ::encoding=cp1251 or gbk."
    )


def bounded_lines(stream: TextIO, path: Path) -> Iterator[str]:
    lines = iter(partial(stream.readline, MAX_LINE_CHARACTERS + 1), "")
    for number, line in enumerate(with_few_empty(lines, path), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise StratagemError(
                f"{path}, line {number}: the line is over the limit of {MAX_LINE_CHARACTERS:,} "
                "characters. Shorten or remove it."
            )
        # Files that were joined end to end carry a byte-order mark at each joint.
        yield line.removeprefix("\ufeff")


def with_few_empty(lines: Iterable[str], path: Path) -> Iterator[str]:
    """`lines`, until too many have held only spaces and separators."""
    spare, characters = MAX_EMPTY_LINES, 0
    for line in lines:
        if line.isspace() or not line.lstrip(_FILLER):
            spare, characters = spare - 1, characters + len(line)
            if spare < 0 or characters > MAX_EMPTY_CHARACTERS:
                raise StratagemError(
                    f"{path}: it has more than {MAX_EMPTY_LINES:,} empty lines, or "
                    f"{MAX_EMPTY_CHARACTERS:,} characters in such lines. Remove them."
                )
        else:
            spare += 10
        yield line


def _open(path: Path) -> IO[bytes]:
    with path.open("rb") as stream:
        is_packed = stream.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if is_packed else path.open("rb")


def _unicode_encoding(start: bytes) -> str:
    # Without a byte-order mark, json goes by the first character alone, which may not be Latin.
    found = json.detect_encoding(start)
    for encoding, high, low in (("utf-16-le", 1, 0), ("utf-16-be", 0, 1)):
        if start[high::2].count(0) > len(start) / 4 and start[low::2].count(0) < len(start) / 16:
            return encoding if found == "utf-8" else found
    return found


def _scan_non_utf8(path: Path) -> tuple[int, bool]:
    """Return the first line that is not UTF-8, and whether the file looks like Windows-1252."""
    first, looks_western = 0, True
    with _open(path) as stream:
        lines = iter(lambda: stream.readline(MAX_LINE_CHARACTERS), b"")
        for number, line in enumerate(lines, 1):
            if line.isascii():
                continue
            looks_western = looks_western and not _NOT_WINDOWS_1252.search(line)
            if not first and line.decode(errors="ignore").encode() != line:
                first = number
            if first and not looks_western:
                break
    return first, looks_western
