"""LoRA adapters, through peft. Merging makes a copy, so the frozen weights never drift."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stratagem.core.errors import StratagemError
from stratagem.core.files import new_folder
from stratagem.models.vision import tower
from stratagem.trainer.config import LoraConfig

_NAME = "default"


class Adapter:
    def __init__(self, model: Any, config: LoraConfig, seed: int) -> None:
        """Freezes `model`, and puts the adapters into it."""
        import peft

        alpha = config.alpha or 2 * config.rank
        targets = _find_targets(model, config)
        transposed = any(type(module).__name__ == "Conv1D" for module in model.modules())
        settings = peft.LoraConfig(
            r=config.rank, lora_alpha=alpha, target_modules=targets, fan_in_fan_out=transposed
        )
        if frozen := tower(model):
            settings.exclude_modules = rf".*\b(?:{'|'.join(frozen)})\..*"
        ends = (model.get_input_embeddings(), model.get_output_embeddings())
        self.scale, self.transposed = alpha / config.rank, transposed
        try:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                self._wrapped = peft.get_peft_model(model, settings)
        except ValueError as error:
            raise StratagemError(f"lora.modules: {error}") from None
        if (model.get_input_embeddings(), model.get_output_embeddings()) != ends:
            raise StratagemError(
                "lora.modules may not name the embedding or the last layer. Take them out, or "
                "train all weights."
            )
        if any(type(module).__name__ == "ParamWrapper" for module in model.modules()):
            raise StratagemError(
                "lora.modules names this model's experts or their router, which are not linear "
                "layers. Take those names out, or train all weights."
            )
        model.eval()

    def parts(self, name: str) -> list[str]:
        """The names that replace parameter `name`: its frozen base and, for a weight, A and B."""
        layer, _, kind = name.rpartition(".")
        frozen = f"{layer}.base_layer.{kind}"
        factors = [f"{layer}.lora_{factor}.{_NAME}.weight" for factor in "AB"]
        return [frozen, *factors] if kind == "weight" else [frozen]

    def merged(self, frozen: Tensor, a: Tensor, b: Tensor) -> Tensor:
        change = (b @ a) * self.scale
        return frozen.float() + (change.T if self.transposed else change)

    def save(self, tensors: Mapping[str, Tensor], folder: Path) -> None:
        state = {f"base_model.model.{name}": tensor for name, tensor in tensors.items()}
        with new_folder(folder) as unfinished:
            self._wrapped.save_pretrained(unfinished, state_dict=state, save_embedding_layers=False)
            (unfinished / "README.md").unlink(missing_ok=True)


def _find_targets(model: Any, config: LoraConfig) -> list[str]:
    """The layers that get adapters. peft would pass over a name that matches none."""
    if config.modules in (None, ("all-linear",)):
        return _linear_layers(model)
    names, targets = [f".{name}" for name, _ in model.named_modules()], list(config.modules or ())
    if unknown := [each for each in targets if not any(n.endswith(f".{each}") for n in names)]:
        known = dict.fromkeys(name.rpartition(".")[2] for name in _linear_layers(model))
        raise StratagemError(
            f"lora.modules: the model has no {', '.join(unknown)}. Choose from {', '.join(known)}, "
            "or write all-linear."
        )
    return targets


@torch.no_grad()
def check_learnable(model: Any, token: int | None) -> None:
    """Raise if adapters could not teach the model to write `token`: its row of the last layer,
    which they leave frozen, was never trained and so equals others."""
    if token is None:
        return
    rows = model.get_output_embeddings().weight
    near = 1e-3 * rows[:: max(len(rows) // 1024, 1)].float().norm(dim=1).median()
    distances = torch.cat([(part - rows[token]).float().norm(dim=1) for part in rows.split(4096)])
    if (twins := int((distances <= near).sum()) - 1) > 0:
        raise StratagemError(
            f"The model has never learned the token that ends its turn: {twins} other tokens look "
            "the same to it, and LoRA cannot change that. Set lora.rank=0 to train all weights, or "
            "start from the model's instruction-tuned version."
        )


def _linear_layers(model: Any) -> list[str]:
    """Every linear layer but the last. peft's "all-linear" would add fused experts."""
    return [
        name
        for name, module in model.named_modules()
        if (isinstance(module, torch.nn.Linear) or type(module).__name__ == "Conv1D")
        and module is not model.get_output_embeddings()
    ]


def fuse_adapters(model: Any) -> None:
    """Add each adapter's product to its layer's output in place. peft makes two more tensors of
    that size, which takes a tenth of a CPU's update."""
    for layer in model.modules():
        if _NAME in getattr(layer, "lora_A", ()):
            layer.forward = partial(_apply_adapter, layer)


def _apply_adapter(layer: Any, inputs: Tensor) -> Tensor:
    rows = inputs.flatten(0, -2)
    low_rank, up = layer.lora_A[_NAME](rows), layer.lora_B[_NAME].weight
    outputs = layer.base_layer(rows).addmm_(low_rank, up.T, alpha=layer.scaling[_NAME])
    return outputs.unflatten(0, inputs.shape[:-1])


@contextmanager
def adapters_disabled(model: Any) -> Iterator[None]:
    """Scale the adapters to 0. peft's own switch changes requires_grad, which breaks FSDP2."""
    layers = [module for module in model.modules() if hasattr(module, "set_scale")]
    for layer in layers:
        layer.set_scale(_NAME, 0)
    try:
        yield
    finally:
        for layer in layers:
            layer.set_scale(_NAME, 1)
