"""Parquet files, and the Arrow batches that they and `datasets` are made of."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.data.readers.streams import seekable
from stratagem.data.rows import Origin, Row

BATCH_ROWS = 4096


def read_parquet(path: Path) -> list[Row]:
    import pyarrow
    from pyarrow import parquet

    origin = Origin(str(path), "row", path)
    with seekable(path) as stream:
        try:
            batches = parquet.ParquetFile(stream).iter_batches(BATCH_ROWS, use_threads=False)
            return [Row(origin, n, cells) for n, cells in enumerate(records(batches), 1)]
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise StratagemError(
                f"{path}: this is not a readable Parquet file ({str(error)[:200].strip()}). "
                "Copy or export it again."
            ) from None


def records(batches: Iterable[Any]) -> Iterator[dict[str, Any]]:
    for batch in batches:
        names = batch.schema.names
        for values in zip(*map(_values, batch.columns), strict=True):
            yield dict(zip(names, values, strict=True))


def _values(column: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_float32(column.type):
        # Widened directly, a single-precision 0.1 becomes 0.10000000149.
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    return list(column.to_pylist(maps_as_pydicts="lossy"))
