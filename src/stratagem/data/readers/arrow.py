"""Read rows from Parquet files and from the Arrow batches of Hugging Face data sets."""

import json
from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b
from pathlib import Path
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.data.fields.schema import is_id_column
from stratagem.data.options import Options
from stratagem.data.readers.streams import seekable
from stratagem.data.rows import PLACES_SHOWN, Origin, Row

BATCH_ROWS = 4096


def read_parquet(path: Path, options: Options) -> list[Row]:
    import pyarrow
    from pyarrow import parquet

    with seekable(path) as stream:
        try:
            file = parquet.ParquetFile(stream)
            batches = file.iter_batches(BATCH_ROWS, use_threads=False)
            rows = arrow_rows(batches, Origin(str(path), "row", path), options)
            return name_classes(rows, file.schema_arrow)
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise StratagemError(
                f"{path}: this is not a readable Parquet file ({str(error)[:200].strip()}). "
                "Copy or export it again."
            ) from None


def arrow_rows(batches: Iterable[Any], origin: Origin, options: Options) -> list[Row]:
    """Convert Arrow batches to rows.

    With `skips_repeats`, rows that differ only in their id are counted, not converted:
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
    content = [c.combine_chunks() for name, c in columns if not is_id_column(name, options)]
    texts = _joined([_serialised(column) for column in content], len(table)).to_pylist()
    return [blake2b(text, digest_size=16).digest() for text in texts]


def _serialised(array: Any) -> Any:
    """Encode each value as length-prefixed bytes, because Arrow cannot compare nested values."""
    import pyarrow
    from pyarrow import compute, types

    kind, binary = array.type, pyarrow.large_binary()
    if isinstance(kind, pyarrow.BaseExtensionType):
        return _serialised(array.storage)
    if types.is_dictionary(kind):
        return _serialised(array.dictionary_decode())
    if types.is_map(kind):
        entry = pyarrow.struct([kind.key_field, kind.item_field])
        return _serialised(array.cast(pyarrow.list_(entry)))
    if types.is_struct(kind):
        values = _joined([_serialised(field) for field in array.flatten()], len(array))
    elif types.is_nested(kind):
        ends = compute.cumulative_sum(compute.list_value_length(array).fill_null(0)).cast("int64")
        offsets = pyarrow.concat_arrays([pyarrow.array([0], "int64"), ends])
        lists = pyarrow.LargeListArray.from_arrays(offsets, _serialised(array.flatten()))
        values = compute.binary_join(lists, pyarrow.scalar(b"", binary))
    else:
        values = (array if "binary" in str(kind) else array.cast("large_string")).cast(binary)
    values = compute.if_else(array.is_valid(), values, None)
    lengths = compute.binary_length(values).cast("large_string").cast(binary)
    colon = pyarrow.scalar(b":", binary)
    return compute.binary_join_element_wise(lengths, values, colon).fill_null(b"-")


def _joined(parts: list[Any], length: int) -> Any:
    import pyarrow
    from pyarrow import compute

    nothing = pyarrow.repeat(pyarrow.scalar(b"", pyarrow.large_binary()), length)
    return compute.binary_join_element_wise(nothing, *parts, nothing)


def _values(column: Any) -> list[Any]:
    import pyarrow

    if pyarrow.types.is_float32(column.type):
        # Widened directly, a single-precision 0.1 becomes 0.10000000149.
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    return list(column.to_pylist(maps_as_pydicts="lossy"))
