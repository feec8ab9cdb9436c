"""Read rows from Parquet files and from the Arrow batches of Hugging Face data sets."""

import json
import pickle
from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b
from pathlib import Path
from typing import IO, Any

from stratagem.core.errors import StratagemError
from stratagem.data.fields.names import is_id_column
from stratagem.data.options import Options
from stratagem.data.rows import PLACES_SHOWN, Origin, Row

BATCH_ROWS = 4096


def read_parquet(stream: IO[bytes], path: Path, options: Options) -> list[Row]:
    import pyarrow
    from pyarrow import parquet

    try:
        file = parquet.ParquetFile(stream)
        batches = file.iter_batches(BATCH_ROWS, use_threads=False)
        rows = arrow_rows(batches, Origin(str(path), "row", path), options)
        return name_classes(rows, file.schema_arrow)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise StratagemError(
            f"{path}: this is not a readable Parquet file ({str(error)[:200].strip()}). "
            "Copy or export it again; in a clone, run git lfs pull."
        ) from None


def arrow_rows(batches: Iterable[Any], origin: Origin, options: Options) -> list[Row]:
    """Convert Arrow batches to rows.

    With `skips_repeats`, rows that differ only in their id are counted, not kept:
    DAPO-Math-17k has 100 copies of each. The first few are kept so that the audit can cite them.
    """
    rows: list[Row] = []
    firsts: dict[bytes, int] = {}
    repeats, start = Counter[int](), 1
    for batch in batches:
        numbers = list(range(start, start + len(batch)))
        if options.purpose.skips_repeats:
            wanted: list[int] = []
            for number, digest in zip(numbers, _digests(batch, options), strict=True):
                first = firsts.setdefault(digest, number)
                if first == number or len(rows) + len(wanted) < len(firsts) + PLACES_SHOWN:
                    wanted.append(number)
                else:
                    repeats[first] += 1
            numbers = wanted
        if numbers:
            taken = batch.take([number - start for number in numbers])
            for number, *values in zip(numbers, *map(_values, taken.columns), strict=True):
                rows.append(Row(origin, number, dict(zip(batch.schema.names, values, strict=True))))
        start += len(batch)
    return [r._replace(repeats=repeats[r.number]) for r in rows] if repeats else rows


def name_classes(rows: list[Row], schema: Any) -> list[Row]:
    """Replace the numbers of each ClassLabel column by the names in the schema's metadata."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    for column, feature in metadata.get("info", {}).get("features", {}).items():
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if (
            column in schema.names
            and isinstance(feature, dict)
            and feature.get("_type") == "ClassLabel"
        ):
            names = dict(enumerate(feature["names"]))
            rows = [
                row._replace(cells={**row.cells, column: _class_name(row.cells[column], names)})
                for row in rows
            ]
    return rows


def _class_name(cell: Any, names: dict[int, str]) -> Any:
    if isinstance(cell, list):
        return [_class_name(item, names) for item in cell]
    return names.get(cell) if isinstance(cell, int) else cell  # -1 is a withheld label.


def _digests(batch: Any, options: Options) -> list[bytes]:
    import pyarrow

    table = pyarrow.table(batch).flatten()
    columns = zip(table.column_names, table.columns, strict=True)
    content = [c.to_pylist() for name, c in columns if not is_id_column(name, options)]
    rows = zip(*content, [None] * len(table), strict=True)  # There may be no other column.
    return [blake2b(pickle.dumps(row), digest_size=16).digest() for row in rows]


def _values(column: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_float32(column.type):
        # Widened directly, a single-precision 0.1 becomes 0.10000000149.
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    return list(column.to_pylist(maps_as_pydicts="lossy"))
