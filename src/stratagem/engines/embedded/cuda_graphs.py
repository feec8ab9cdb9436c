"""CUDA graphs for decode steps, which save the cost of launching each small kernel."""

import logging
import threading
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from stratagem.engines.embedded.layout import Pass

logger = logging.getLogger(__name__)

_CAPTURING = threading.Lock()


def record(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    # Libraries set themselves up on their first use of a stream, which cannot be recorded.
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    # A local judge samples in a thread of its own, on the same device.
    with _CAPTURING, torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        output = work()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


class CUDAGraphRunner:
    """Capture a decode pass once its shapes repeat, and replay it until they change. The first
    capture is checked against an eager pass; if they differ, all passes run eagerly."""

    def __init__(self, forward: Callable[[Pass], Tensor]) -> None:
        self.forward = forward
        self._usable, self._checked = True, False
        self.recordings = 0
        self.replays = 0
        """Passes served by a graph that an earlier pass recorded."""
        self.forget()

    def forget(self) -> None:
        self._shapes: Hashable = None
        self._recorded: tuple[Pass, Callable[[], Tensor]] | None = None

    def __call__(self, layout: Pass) -> Tensor:
        if not self._usable:
            return self.forward(layout)
        if (shapes := _shapes(layout)) != self._shapes:
            self._shapes, self._recorded = shapes, None
            return self.forward(layout)
        if self._recorded is None:
            return self._record(layout)
        static, replay = self._recorded
        static.inputs.copy_(layout.inputs)
        for name, index in static.parts[0].indexes.items():
            index.copy_(layout.parts[0].indexes[name])
        self.replays += 1
        return replay()

    def _record(self, layout: Pass) -> Tensor:
        def work() -> Tensor:
            # Masks follow the positions, so making them has to be part of the recording.
            layout.parts[0].masks.clear()
            return self.forward(layout)

        try:
            replay = record(work)
            logits = replay()
            if not self._checked and not torch.allclose(logits, work(), rtol=0.02, atol=0.05):
                raise RuntimeError("the replay gave other logits")
        except RuntimeError as error:
            logger.warning("Sampling goes on without CUDA graphs: %s", error)
            self._usable = False
            return work()
        self._recorded, self._checked = (layout, replay), True
        self.recordings += 1
        return logits


def _shapes(layout: Pass) -> Hashable:
    """What must match for a replay: tensor shapes, and the KV caches' addresses."""
    part = layout.parts[0]
    versions = [cache.version for cache in (part.own, part.shared) if cache]
    return part.groups, *versions, *(index.shape for index in part.indexes.values())
