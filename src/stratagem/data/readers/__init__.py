"""File readers: turn a JSON, JSON Lines, CSV, TSV, Parquet or xlsx file into rows."""

import gzip
import zlib
from pathlib import Path
from typing import IO, cast

from stratagem.core.errors import StratagemError
from stratagem.core.files import decode_text
from stratagem.data.options import Options
from stratagem.data.readers.arrow import read_parquet
from stratagem.data.readers.delimited import read_delimited
from stratagem.data.readers.json_rows import read_json
from stratagem.data.readers.workbook import read_workbook
from stratagem.data.rows import MAX_UNPACKED_BYTES, TOO_LARGE, Row

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".xlsx")
MAX_LINES = 20_000_000


def format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(path: Path, options: Options) -> list[Row]:
    """Read a data file's rows, with the reader that its suffix calls for."""
    suffix, is_packed = format_suffix(path), path.suffix.lower() == ".gz"
    try:
        with cast(IO[bytes], (gzip.open if is_packed else open)(path, "rb")) as stream:
            # Seeking unpacks the file without holding it.
            if is_packed and stream.seek(MAX_UNPACKED_BYTES + 1) > MAX_UNPACKED_BYTES:
                raise StratagemError(f"{path}: {TOO_LARGE}")
            stream.seek(0)
            if suffix == ".parquet":
                return read_parquet(stream, path, options)
            if suffix in (".xlsx", ".xls"):
                return read_workbook(stream, path, options)
            text = _read_text(stream, path, options.encoding)
    except (OSError, EOFError, zlib.error) as error:
        raise StratagemError(
            f"{path}: cannot be read ({error}). Check its permissions, or copy it again."
        ) from None
    if "json" in suffix or text.startswith(('{"', "[{", "[\n")):
        return read_json(text, path, options)
    return read_delimited(text, path, options)


def _read_text(stream: IO[bytes], path: Path, encoding: str | None) -> str:
    try:
        text = stream.read().decode(encoding) if encoding else decode_text(stream.read(), path)
    except (LookupError, UnicodeError) as error:
        raise StratagemError(
            f"{path}: encoding={encoding} does not fit ({error}). Name another, such as cp1251."
        ) from None
    if "\0" in text[:16]:
        raise StratagemError(f"{path}: this is not text. Give it its suffix, such as .xlsx or .gz.")
    # Files that were joined end to end carry a byte-order mark at each joint.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    if text.count("\n") > MAX_LINES:
        raise StratagemError(f"{path}: it has more than {MAX_LINES:,} lines. Split it.")
    return text.removeprefix("\ufeff")
