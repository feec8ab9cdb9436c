"""Writes a model folder a shard at a time, so that no whole copy of the weights is ever held."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from stratagem.core.files import cannot_write, new_folder, write_json
from stratagem.core.prompts import Prompter
from stratagem.models.loading import quiet_transformers, save_tokenizer

SHARD_BYTES = 1e9
_SINGLE = "model.safetensors"


def save_in_shards(
    empty: Any, tensors: Iterable[tuple[str, Tensor]], prompter: Prompter, folder: Path
) -> None:
    """`empty` is the model with its parameters on the meta device, and `tensors` are their values.
    transformers writes each shard as if it were the model, and so converts names and layouts."""
    buffers = {name: each for name, each in empty.state_dict().items() if not each.is_meta}
    with new_folder(folder) as partial, quiet_transformers():
        written: list[Path] = []
        for shard in _split(tensors, buffers):
            try:
                empty.save_pretrained(partial, state_dict=shard, max_shard_size=2**62)
            except SafetensorError as error:
                raise cannot_write(folder, error) from error
            written.append((partial / _SINGLE).rename(partial / f"shard-{len(written)}"))
            shard.clear()
        _name_shards(written)
        save_tokenizer(prompter, partial)


def _split(
    tensors: Iterable[tuple[str, Tensor]], shard: dict[str, Tensor]
) -> Iterator[dict[str, Tensor]]:
    """A block stays whole, as a conversion may join several of its tensors."""
    for _, block in groupby(tensors, lambda each: re.findall(r"\.(\d+)\.", each[0])[:1]):
        if sum(each.nbytes for each in shard.values()) >= SHARD_BYTES:
            yield shard
            shard = {}
        shard.update(block)
    yield shard


def _name_shards(files: list[Path]) -> None:
    if len(files) == 1:
        files[0].rename(files[0].with_name(_SINGLE))
        return
    places, size = dict[str, str](), sum(file.stat().st_size for file in files)
    for number, file in enumerate(files, 1):
        named = file.rename(file.with_name(f"model-{number:05}-of-{len(files):05}.safetensors"))
        with safe_open(named, "pt") as stored:
            places |= dict.fromkeys(stored.keys(), named.name)
    index = {"metadata": {"total_size": size}, "weight_map": places}
    write_json(files[0].with_name(f"{_SINGLE}.index.json"), index)
