"""Read Hugging Face data sets from the hub, from disk or from memory."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.data.options import Options
from stratagem.data.readers.arrow import BATCH_ROWS, arrow_rows, name_classes
from stratagem.data.rows import Origin, Row

_COMMIT = re.compile(r"[0-9a-f]{40}")


def read_hub(
    hub_id: str, options: Options, usual_split: str | None, file: str | None
) -> dict[str, list[Row]]:
    """Download a data set, and return the rows of each config."""
    import datasets

    tables = {}
    pin = {"revision": options.revision} if options.revision else {}
    for config in options.config or [""]:
        name = f"{hub_id} ({config})" if config else hub_id
        split = options.split or usual_split
        try:
            dataset = datasets.load_dataset(
                hub_id, config or None, split=split, data_files=file, **pin
            )
        except Exception as error:  # Network, access and format errors share no base class.
            cause = " ".join(str(error).split())[:400] or type(error).__name__
            raise StratagemError(
                f"{name}: this is no file here, and the Hugging Face Hub did not give it ({cause})."
                " Check the id, ::config=, ::split= and ::revision=, run `hf auth login` if it is "
                "gated, or read a local copy: its path, or ::path=FILE after a benchmark's name."
            ) from None
        commit = _commit(dataset)
        if options.revision:
            _check_pin(hub_id, options.revision, commit)
        tables[config] = dataset_rows(dataset, name, None, options, commit)
    return tables


def _commit(dataset: Any) -> str | None:
    """`datasets` names a data set's cache folder after its commit, so this needs no network."""
    parts = dataset.values() if isinstance(dataset, Mapping) else [dataset]
    folders = (Path(file["filename"]).parent.name for part in parts for file in part.cache_files)
    return next(filter(_COMMIT.fullmatch, folders), None)


def _check_pin(hub_id: str, revision: str, commit: str | None) -> None:
    """Without the hub, `datasets` gives its newest cached copy, whatever revision was asked for."""
    from huggingface_hub.constants import HF_HUB_CACHE

    if commit and len(revision) >= 5 and commit.startswith(revision):
        return
    reference = Path(HF_HUB_CACHE, f"datasets--{hub_id.replace('/', '--')}", "refs", revision)
    wanted = reference.read_text().strip() if reference.is_file() else revision
    if not (commit and re.fullmatch(r"[0-9a-f]{7,40}", wanted)):
        logging.getLogger(__name__).warning(
            "%s: the copy that was read cannot be confirmed to be revision %s.", hub_id, revision
        )
    elif wanted != commit:
        raise StratagemError(
            f"{hub_id}: the hub did not give revision {revision}, and the newest cached copy is "
            f"{commit}. Connect to the hub, or write ::revision={commit}."
        )


def is_saved_dataset(folder: Path) -> bool:
    has_arrow_files = (folder / "state.json").is_file() and any(folder.glob("*.arrow"))
    return has_arrow_files or (folder / "dataset_dict.json").is_file()


def read_saved_dataset(folder: Path, split: str | None, options: Options) -> list[Row]:
    import datasets

    try:
        dataset = datasets.load_from_disk(str(folder))
    except Exception as error:
        raise StratagemError(
            f"{folder}: the saved data set cannot be read ({str(error)[:200]}). Save it again."
        ) from None
    return dataset_rows(dataset, str(folder), split, options)


def dataset_rows(
    dataset: Any, name: str, split: str | None, options: Options, commit: str | None = None
) -> list[Row]:
    if isinstance(dataset, Mapping):
        if split not in dataset and (split or len(dataset) != 1):
            raise StratagemError(
                f"{name}: its splits are {', '.join(dataset)}. Choose one with ::split=NAME."
            )
        dataset = dataset[split or next(iter(dataset))]
    # As Arrow, images stay encoded; decoding them all would take minutes.
    origin = Origin(name, revision=commit)
    rows = arrow_rows(dataset.with_format("arrow").iter(BATCH_ROWS), origin, options)
    return name_classes(rows, dataset.features.arrow_schema) if dataset.features else rows
