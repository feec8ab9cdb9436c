"""The policy: the model being trained, with its optimiser, LoRA adapters and reference model."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from stratagem.core import ranks
from stratagem.core.prompts import Prompter
from stratagem.core.training import TrainingSample
from stratagem.models.loading import rebuilt
from stratagem.models.main_memory import MappedFiles, return_freed_memory
from stratagem.models.probe import warn_of_general_path
from stratagem.models.shards import save_in_shards
from stratagem.models.stochastic_rounding import add_rounding_noise_
from stratagem.models.vision import tower
from stratagem.trainer.config import TrainConfig
from stratagem.trainer.logprob_model import LogprobModel
from stratagem.trainer.lora import Adapter, adapters_disabled, fuse_adapters
from stratagem.trainer.optimizer import Optimizer
from stratagem.trainer.quantization import quantize
from stratagem.trainer.sharding import unsharded


class Policy:
    """The model being trained. Under FSDP2 every method is a collective: call it on all ranks."""

    def __init__(
        self,
        model: Any,
        prompter: Prompter,
        config: TrainConfig,
        dtype: torch.dtype,
        device: torch.device | None = None,
        seed: int = 0,
        keeps_reference: bool = False,
    ) -> None:
        """`model` lies on `device`; to be sharded or quantized, on the CPU."""
        self.prompter, self.dtype, self.device = prompter, dtype, device or model.device
        for part in tower(model).values():
            for parameter in part.requires_grad_(False).parameters():
                parameter.data = parameter.data.to(dtype)
        self._meta_model = rebuilt(model, lambda _, parameter: parameter.to("meta"))
        sizes = (prompter.vocabulary, config.micro_batch_tokens)
        self._reference = None
        if keeps_reference and not config.lora.rank:
            frozen = rebuilt(model, lambda _, p: p.to(dtype, copy=True))
            self._reference = LogprobModel(frozen, *sizes)
        self._exact = quantize(model, dtype, self.device) if config.lora.quantized else {}
        self.adapter = Adapter(model, config.lora, seed) if config.lora.rank else None
        # Only a sharded model needs a replica, and a quantized one is never sharded.
        self._meta_adapted = None if self._exact else rebuilt(model, lambda _, p: p.to("meta"))
        self.logprob_model = LogprobModel(model, *sizes, recompute=config.gradient_checkpointing)
        if self.adapter:
            fuse_adapters(self.logprob_model.model)
        if isinstance(reason := self.logprob_model.probed, str):
            warn_of_general_path(model.config.model_type, reason)
        if ranks.size() > 1:
            self.logprob_model.shard(self.device, torch.float32, dtype)
            if self._reference:
                self._reference.shard(self.device, dtype, dtype)
        self.optimizer = Optimizer(self.logprob_model.model, dtype, config)
        parameters = dict(self.logprob_model.model.named_parameters())
        self._parameters = parameters | self.optimizer.masters
        self.plain_model = None if self.logprob_model.sharded else model

    def logprobs(self, samples: Sequence[TrainingSample]) -> list[list[float]]:
        return self.logprob_model.logprobs(samples)

    def reference_logprobs(self, samples: Sequence[TrainingSample]) -> list[list[float]]:
        """Log-probabilities under the model that the stage started from. With LoRA that is the
        frozen base, into which earlier stages' adapters are merged."""
        if self._reference:
            return self._reference.logprobs(samples)
        with adapters_disabled(self.logprob_model.model):
            return self.logprob_model.logprobs(samples)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        stored = self._as_stored(self._meta_model.named_parameters())
        return {name: tuple(tensor.shape) for name, tensor in stored}

    def tensors(self) -> Iterator[tuple[str, Tensor]]:
        """Yield each weight as a model folder holds it, which is what vLLM's loaders expect."""
        return self._as_stored(self._merged())

    def _as_stored(self, tensors: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in tensors:
            yield from revert_weight_conversion(self._meta_model, {name: tensor}).items()

    def _merged(self) -> Iterator[tuple[str, Tensor]]:
        """Yield each parameter by its name in the model, unsharded and with LoRA merged. A
        quantized layer's adapter is merged into its exact weights."""
        files = MappedFiles() if self._exact else None
        for name, _ in self._meta_model.named_parameters():
            names = self.adapter.parts(name) if self.adapter else []
            frozen, *factors = (
                unsharded(self._parameters[each])
                for each in ([name] if name in self._parameters else names)
            )
            frozen = self._exact.get(name, frozen)
            if factors and self.adapter:
                if torch.bfloat16 in (self.dtype, self._saved_dtype):
                    frozen = add_rounding_noise_(frozen.to(torch.float32, copy=True), name)
                frozen = self.adapter.merged(frozen, *(each.to(frozen.device) for each in factors))
            yield name, frozen
            if files and name in self._exact:
                files.page_out(self._exact[name])

    @property
    def _saved_dtype(self) -> torch.dtype:
        """fp32 keeps small updates whole. A model that needed QLoRA could not load that again."""
        return next((each.dtype for each in self._exact.values()), torch.float32)

    def trained_tensors(self) -> Iterator[tuple[str, Tensor]]:
        """Yield each weight that training changes, unsharded: with LoRA, only the adapters."""
        for name, master in self.optimizer.masters.items():
            yield name, unsharded(master)

    def replica(self) -> Any:
        """An unsharded copy of the model in the compute format, with LoRA unmerged."""

        def copied(name: str, _: Tensor) -> Tensor:
            return unsharded(self._parameters[name]).to(self.dtype, copy=True)

        return rebuilt(self._meta_adapted, copied).to(self.device)

    def save(self, folder: Path, dtype: torch.dtype | None = None) -> None:
        """Write a Hugging Face model folder. Of several ranks, the first holds all weights."""
        return_freed_memory()
        dtype = dtype or self._saved_dtype
        kept = ((name, t.to("cpu", dtype)) for name, t in self._merged() if not ranks.rank())
        # Gathering is a collective, and writing is not.
        tensors = list(kept) if ranks.size() > 1 else kept
        empty = rebuilt(self._meta_model, lambda _, parameter: parameter.to(dtype))
        ranks.on_rank_zero(lambda: save_in_shards(empty, tensors, self.prompter, folder))

    def save_adapter(self, folder: Path) -> None:
        adapter = self.adapter
        assert adapter
        tensors = {name: unsharded(master).cpu() for name, master in self.optimizer.masters.items()}
        ranks.on_rank_zero(lambda: adapter.save(tensors, folder))
