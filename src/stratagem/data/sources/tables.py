"""Route a source to its reader (local files, the hub or memory), and return tables of rows."""

import re
import sys
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.data.options import Options
from stratagem.data.readers import SUFFIXES, format_suffix
from stratagem.data.rows import Origin, Row, excerpt
from stratagem.data.sources.benchmarks import BENCHMARKS, GROUPS
from stratagem.data.sources.files import find_files, read_files
from stratagem.data.sources.hub import dataset_rows, is_saved_dataset, read_hub, read_saved_dataset

Tables = dict[str, list[Row]]
"""The rows of each file or config, under a name that tells it from the others."""

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def named_tables(name: str, options: Options) -> Tables:
    """Read a path, a glob or a hub id."""
    path = Path(name)
    is_hub_id = _HUB_ID.fullmatch(name) and format_suffix(path) not in SUFFIXES
    if is_hub_id and not path.parent.is_dir():
        return read_hub(name, options, None, None)
    return local_tables(name, options, None)


def local_tables(name: str, options: Options, usual_split: str | None) -> Tables:
    for key in ("config", "revision"):
        if getattr(options, key):
            raise StratagemError(f"{name}: {key}= is for data sets on the hub. Remove it.")
    try:
        if is_saved_dataset(folder := Path(name).expanduser()):
            return {"": read_saved_dataset(folder, options.split or usual_split, options)}
        files = find_files(name)
    except (OSError, ValueError, RuntimeError) as error:
        raise StratagemError(f"{excerpt(name)} cannot be opened ({error}). Check it.") from None
    if files is None:
        raise _not_found(name)
    return read_files(files, name, options, usual_split)


def is_dataset(source: Any) -> bool:
    # Avoid the slow import: if `source` is a data set, the library is already loaded.
    datasets = sys.modules.get("datasets")
    kinds = ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")
    return datasets is not None and isinstance(source, tuple(getattr(datasets, k) for k in kinds))


def memory_tables(source: Any, options: Options) -> Tables:
    if options.revision:
        raise StratagemError("revision= is for data sets on the hub. Remove it.")
    if is_dataset(source):
        return {"": dataset_rows(source, "the data set", options.split, options)}
    origin = Origin("the list", "item")
    return {"": [_plain_row(origin, number, item) for number, item in enumerate(source, 1)]}


def _plain_row(origin: Origin, number: int, item: Any) -> Row:
    if not isinstance(item, Mapping):
        raise Row(origin, number, {}).error(
            f"{excerpt(item)} is not a dict. Give only dicts or only Problems."
        )
    # Records from pandas hold NumPy arrays and scalars.
    cells = {str(k): v.tolist() if hasattr(v, "tolist") else v for k, v in item.items()}
    return Row(origin, number, cells)


def _not_found(name: str) -> StratagemError:
    path = Path(name).expanduser()
    if path.exists():
        return StratagemError(f"{name}: this is not a regular file. Save its contents to one.")
    beside = map(str, path.parent.glob("*"))
    known = [*beside, *BENCHMARKS, *GROUPS, "arithmetic", "shortcuts", "babyai"]
    nearest = get_close_matches(name, known, n=1, cutoff=0.75)
    fix = f"Did you mean '{nearest[0]}'?" if nearest else "Check the path."
    if not nearest and path.name == name and not path.suffix:
        fix = f"Give a path, a hub id, gym/NAME, arithmetic or one of: {', '.join(BENCHMARKS)}."
    return StratagemError(f"{name}: there is no such file, folder or benchmark. {fix}")
