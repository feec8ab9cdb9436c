"""The model that a run began with: where its folder is, and whether its weights are the same."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.files import checksum, real_path

_WEIGHTS = ("*.safetensors", "pytorch_model*.bin")


def describe_folder(model: str, weights: str) -> dict[str, Any]:
    """What summary.json keeps of a local `model`, whose weights lie in the folder `weights`."""
    if not (folder := Path(model).expanduser()).is_dir():
        return {}
    return {"model_folder": str(real_path(folder)), "model_checksums": _checksums(weights)}


def find_folder(run: Path, summary: Mapping[str, Any]) -> Path | None:
    """The folder of a run's local model, from any directory. None for a hub model."""
    if "model_commit" in summary:
        return None
    written = Path(summary["recipe"]["model"]).expanduser()
    recorded = [Path(summary["model_folder"])] if "model_folder" in summary else []
    # A project may have moved as a whole, and earlier releases recorded no folder.
    places = [*recorded, written, *(parent / written for parent in real_path(run).parents)]
    found = [real_path(place) for place in places if place.is_dir()]
    return next(iter(found or recorded), None)


def check_weights(
    run: Path, summary: Mapping[str, Any], weights: str, found: Mapping[str, int] | None = None
) -> None:
    """Raise if the run recorded other weights than those `found` in the folder `weights`."""
    if (known := summary.get("model_checksums")) is None:
        return
    if not Path(weights).is_dir():
        raise StratagemError(
            f"The run in {run} began with the model in {weights}, which is gone. Put it back."
        )
    found = _checksums(weights) if found is None else found
    if changed := sorted(n for n in known.keys() | found.keys() if known.get(n) != found.get(n)):
        raise StratagemError(
            f"{Path(weights) / changed[0]} does not hold the weights that the run in {run} began "
            "with. Put those back, or start a new run."
        )


def _checksums(folder: str) -> dict[str, int]:
    files = sorted(file for pattern in _WEIGHTS for file in Path(folder).glob(pattern))
    return {file.name: checksum(file) for file in files}
