"""The model runner: prefill and decode passes, with fused layers or CUDA graphs where possible."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor

from stratagem.engines.embedded.cuda_graphs import CUDAGraphRunner
from stratagem.engines.embedded.fused import PackedLinear, can_prepack, prepack
from stratagem.engines.embedded.int8 import Int8Linear
from stratagem.engines.embedded.layout import Pass
from stratagem.engines.embedded.widening import widen_on_use
from stratagem.models.attention import accept_layouts, eval_view, score_dtype
from stratagem.models.devices import copy_limit, has_native_bf16
from stratagem.models.main_memory import MappedFiles


class Frozen(NamedTuple):
    """What the engine may do with a model that nothing else uses."""

    int8: bool = False
    mapped: bool = False
    """The weights are mapped from their file, and so can leave memory once they are packed."""


class Runner:
    def __init__(self, model: Any, frozen: Frozen) -> None:
        # Without bfloat16 instructions, the same weights multiply far faster in fp32.
        widen = model.dtype == torch.bfloat16 and not has_native_bf16(model.device)
        width = 8 if widen else model.dtype.itemsize
        size = sum(each.numel() for each in model.parameters()) * width
        has_room = model.device.type != "cpu" or size <= copy_limit()
        is_copied = widen and has_room and not frozen.int8
        self.model = copy.deepcopy(model).float().eval() if is_copied else eval_view(model)
        pairs = zip(self.model.parameters(), model.parameters(), strict=True)
        self._copies = list(pairs) if is_copied else []
        self.cache_dtype = torch.float32 if widen else score_dtype(self.model)
        accept_layouts(self.model)
        if widen and not is_copied:
            widen_on_use(self.model)
        may_pack = has_room or (frozen.mapped and not widen)
        self._packed = []
        if frozen.int8 or (may_pack and can_prepack(self.model.dtype, model.device)):
            kind = Int8Linear if frozen.int8 else PackedLinear
            self._packed = prepack(self.model, kind)
        if frozen.mapped and self._packed:
            files = MappedFiles()
            for layer in self._packed:
                layer.files = files if layer.weight in files else None
        self.graph_runner = CUDAGraphRunner(self._logits) if model.device.type == "cuda" else None

    def refresh(self) -> None:
        for own, source in self._copies:
            own.copy_(source)
        for layer in self._packed:
            layer.release()
        self.release()

    def release(self) -> None:
        for layer in self._packed:
            # Nothing trains those, and they are the only copy in memory.
            if not layer.files:
                layer.release()
        if self.graph_runner:
            self.graph_runner.forget()

    def prefill(self, layout: Pass) -> None:
        self.model.base_model(**self._arguments(layout))

    def logits(self, layout: Pass) -> Tensor:
        """Run a decode pass. Returns logits [rows of the first part, vocabulary]."""
        return (self.graph_runner or self._logits)(layout)

    def _logits(self, layout: Pass) -> Tensor:
        kept = torch.arange(layout.parts[0].size, device=layout.inputs.device)
        return self.model(**self._arguments(layout), logits_to_keep=kept).logits[0]

    def _arguments(self, layout: Pass) -> dict[str, Any]:
        ids, positions = layout.inputs
        return {"input_ids": ids, "position_ids": positions, "use_cache": False, "layout": layout}
