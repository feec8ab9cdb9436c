"""A file's bytes or text, through gzip and whichever encoding it was saved in."""

import codecs
import gzip
import io
import logging
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TextIO, TypeVar, cast

from stratagem.core.errors import StratagemError
from stratagem.data.limits import MAX_LINE_CHARACTERS, MAX_WHOLE_FILE_BYTES, TOO_LARGE

T = TypeVar("T")

UNPACKING_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)
# UTF-32 comes first: its mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# Western text has a special character here and there. Runs of them mean another script, and
# valid UTF-8 among them means a damaged UTF-8 file.
_NOT_WINDOWS_1252 = re.compile(
    rb"[\x80-\xff]{4}|(?:[\x80-\xff][\x40-\xff]){4}|[\xc2\xc3][\x80-\xbf]|[\x00\x81\x8d\x8f\x90\x9d]"
)


def first_bytes(path: Path) -> bytes:
    with _open(path) as stream:
        return stream.read(512)


def seekable(path: Path) -> IO[bytes]:
    """For formats that are read from the end."""
    stream = _open(path)
    if not isinstance(stream, gzip.GzipFile):
        return stream
    with stream:
        unpacked = io.BytesIO()
        while chunk := stream.read(1 << 24):
            if unpacked.tell() + unpacked.write(chunk) > MAX_WHOLE_FILE_BYTES:
                raise StratagemError(f"{path}: {TOO_LARGE}")
    unpacked.seek(0)
    return unpacked


def read_text(path: Path, encoding: str | None, parse: Callable[[TextIO], T]) -> T:
    def attempt(name: str) -> T:
        with _open(path) as binary, io.TextIOWrapper(binary, encoding=name) as stream:
            return parse(stream)

    declared = encoding or _evident_encoding(first_bytes(path))
    try:
        "".encode(declared or "utf-8")
    except LookupError:
        raise StratagemError(
            f"{path}: encoding={encoding} is unknown. Use a name such as cp1252, gbk or shift_jis."
        ) from None
    try:
        return attempt(declared or "utf-8")
    except UnicodeError:
        line, looks_western = _survey(path)
    if declared or not looks_western:
        raise StratagemError(
            f"{path}{'' if declared else f', line {line}'}: this is not {declared or 'UTF-8'} "
            "text. Save the file as UTF-8, or name its encoding, as in ::encoding=cp1251 or gbk."
        )
    logging.getLogger(__name__).warning(
        "%s, line %d: this is not UTF-8, so the file is read as Windows-1252. "
        "Add ::encoding=NAME if it has another encoding.",
        *(path, line),
    )
    return attempt("cp1252")


def bounded_lines(stream: TextIO, path: Path) -> Iterator[str]:
    number = 0
    while line := stream.readline(MAX_LINE_CHARACTERS + 1):
        number += 1
        if len(line) > MAX_LINE_CHARACTERS:
            raise StratagemError(
                f"{path}, line {number}: the line is over the limit of {MAX_LINE_CHARACTERS:,} "
                "characters. Shorten or remove it."
            )
        # Files that were joined end to end carry a byte-order mark at each joint.
        yield line.removeprefix("\ufeff")


def _open(path: Path) -> IO[bytes]:
    with path.open("rb") as stream:
        is_packed = stream.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if is_packed else path.open("rb")


def _evident_encoding(start: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows as a zero in every other byte.
    for encoding, high, low in (("utf-16-le", 1, 0), ("utf-16-be", 0, 1)):
        if start[high::2].count(0) > len(start) / 4 and start[low::2].count(0) < len(start) / 16:
            return encoding
    return None


def _survey(path: Path) -> tuple[int, bool]:
    """The first line that is not UTF-8, and whether the file can pass for Windows-1252."""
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
