"""Running one pass through the model."""

from typing import Any

import torch
from torch import Tensor

from stratagem.core.attention import accept_layouts, twin
from stratagem.sampling.embedded.fused import can_prepack, prepack
from stratagem.sampling.embedded.layout import Pass


class Runner:
    def __init__(self, model: Any) -> None:
        self.model = twin(model)
        accept_layouts(self.model)
        self._packed = prepack(self.model) if can_prepack(model.dtype, model.device) else []

    def refresh(self) -> None:
        for layer in self._packed:
            layer.refresh()

    def prefill(self, layout: Pass) -> None:
        self.model.base_model(**self._arguments(layout))

    def logits(self, layout: Pass) -> Tensor:
        """The next-token logits of the rows in the first part."""
        kept = torch.arange(layout.parts[0].size, device=layout.inputs.device)
        return self.model(**self._arguments(layout), logits_to_keep=kept).logits[0]

    def _arguments(self, layout: Pass) -> dict[str, Any]:
        ids, positions = layout.inputs
        return {"input_ids": ids, "position_ids": positions, "use_cache": False, "layout": layout}
