"""What each stage of a run will need in memory, disk and tokens, and whether it fits."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch

from stratagem.core.launch import launched_ranks
from stratagem.methods.e2c.synthesis import FROM_DATA
from stratagem.models.devices import EngineConfig, device_bytes, dtype_name
from stratagem.models.loading import empty_model
from stratagem.runs.datasets import Datasets
from stratagem.runs.disk import DiskUse, disk_use, gigabytes, running_peaks
from stratagem.runs.memory import Estimate, estimate, helper_bytes, room, samples
from stratagem.runs.origin import Origin, find_origin
from stratagem.runs.recipe import (
    EvalStage,
    LibraryStage,
    Recipe,
    RLStage,
    SFTStage,
    Stage,
    SynthesisStage,
)
from stratagem.runs.token_bound import most_sampled
from stratagem.trainer.config import TrainConfig


@dataclass(frozen=True, slots=True)
class Cluster:
    """The devices that a run is planned for."""

    devices: int
    device: torch.device
    dtype: str
    capacity: float | None
    """The bytes of each device, if they are known."""
    stated: bool = False
    """Whether the user described the devices, so that they were not detected."""

    def __str__(self) -> str:
        kind = "GPU" if self.device.type == "cuda" else f"{self.device.type.upper()} rank"
        size = gigabytes(self.capacity) if self.capacity else "unknown memory"
        count = f"{self.devices} {kind}{'s' * (self.devices > 1)}"
        return f"{count} of {size}, in {self.dtype}" + ("" if self.stated else ", as found here")


def find_cluster(
    engine: EngineConfig, devices: int | None = None, device_gb: float | None = None
) -> Cluster:
    """Describe this machine's devices, or those that the arguments give. The latter are taken to be
    GPUs with bfloat16, unless the recipe says otherwise."""
    on_cpu = engine.device == "cpu"
    if device_gb or (devices and not on_cpu and not torch.cuda.is_available()):
        dtype = {"auto": "float32" if on_cpu else "bfloat16"}.get(engine.dtype, engine.dtype)
        device = torch.device("cpu" if on_cpu else "cuda")
        return Cluster(devices or 1, device, dtype, device_gb and device_gb * 1e9, stated=True)
    device, dtype = engine.torch_device(), dtype_name(engine.torch_dtype())
    sharers = devices if devices and on_cpu and launched_ranks() == 1 else 1
    return Cluster(devices or launched_ranks(), device, dtype, device_bytes(device) / sharers)


class Forecast:
    def __init__(self, recipe: Recipe, origin: Origin, data: Datasets, cluster: Cluster) -> None:
        self.recipe, self.origin, self.data = recipe, origin, data
        self.cluster, self.stages = cluster, recipe.stages
        self._engine = recipe.engine.but(dtype=cluster.dtype)
        self._model = cache(lambda weights: empty_model(weights, self._engine))
        self.memory = {name: self._memory(stage) for name, stage in self.stages.items()}
        if (capacity := cluster.capacity) and self._colocated and not self._engine.vllm.memory:
            share = room(capacity, self._beside_vllm) / capacity
            self._engine = self._engine.but(vllm=self._engine.vllm.but(memory=share))
            self.memory = {name: self._memory(stage) for name, stage in self.stages.items()}
        self.disk = {name: self._disk(name, stage) for name, stage in self.stages.items()}

    def held(self, name: str) -> float:
        """The bytes of a device that are not available to this stage's KV cache."""
        return self._beside_vllm if self._colocated else self.memory[name].beside_cache

    def tokens(self, name: str) -> int:
        stage, data = self.stages[name], self.data
        problems: Any = self._items(name, stage)
        if isinstance(stage, EvalStage):
            sources = data.eval.values() if stage.split == "eval" else [data.validation]
            problems = [problem for source in sources for problem in source[: stage.limit]]
        return most_sampled(stage, self.recipe.prompt, problems, len(data.validation))

    def describe(self) -> list[str]:
        lines, peaks = [f"Planned for {self.cluster}."], running_peaks(self.disk)
        for name, needed in self.memory.items():
            lines.append(
                f"Stage '{name}': memory per device {gigabytes(needed.total)}, peak disk "
                f"{gigabytes(peaks[name])}, at most {self.tokens(name):,} tokens sampled."
            )
            lines += [f"    {line}" for line in self._parts(needed)]
        left = sum(use.left for use in self.disk.values())
        return [*lines, f"The run leaves {gigabytes(left)} of checkpoints and models."]

    def faults(self) -> list[str]:
        """Messages for what will not fit, with the keys to change. Empty if memory is unknown."""
        found = (self._fault(name) for name in self.stages if self.cluster.capacity)
        return list(dict.fromkeys(filter(None, found)))

    @property
    def _colocated(self) -> bool:
        engine = self._engine
        return engine.sampler == "vllm" and not engine.vllm.servers

    @property
    def _beside_vllm(self) -> float:
        """The most that any stage holds beside vLLM, whose share is fixed when it starts."""
        sampling = (name for name, stage in self.stages.items() if self._uses_engine(stage))
        return max((self.memory[name].beside_cache for name in sampling), default=0)

    def _uses_engine(self, stage: Stage) -> bool:
        match stage:
            case LibraryStage(file=str()) | SynthesisStage(writer=str()):
                return False
            case SFTStage():
                return samples(stage)
        return not self.origin.endpoint

    def _memory(self, stage: Stage) -> Estimate:
        origin, engine, capacity = self.origin, self._engine, self.cluster.capacity or 0
        if isinstance(stage, LibraryStage) and stage.file:
            return Estimate()
        if isinstance(stage, SynthesisStage) and stage.writer:
            if stage.writer == FROM_DATA:
                return Estimate()
            origin, engine = find_origin(stage.writer), engine.but(sampler="embedded")
        helpers = helper_bytes(_helpers(stage), engine, capacity)
        if origin.endpoint:
            return Estimate(helpers=helpers)
        return estimate(
            self._model(origin.weights),
            stage if isinstance(stage, TrainConfig) else None,
            engine,
            self.recipe.prompt.max_tokens,
            *(self.cluster.devices, self.cluster.device, capacity, helpers),
        )

    def _disk(self, name: str, stage: Stage) -> DiskUse:
        if not isinstance(stage, TrainConfig):
            return DiskUse()
        model = self._model(self.origin.weights)
        return disk_use(model, stage, self._engine, self._items(name, stage))

    def _items(self, name: str, stage: Stage) -> int:
        """How many problems or examples a stage has. Synthesis is taken to keep them all."""
        data = self.data
        own = len(data.own.get((name, "data"), data.train))
        match stage:
            case LibraryStage():
                return len(data.seeds)
            case SynthesisStage():
                return min(own, stage.problems)
            case SFTStage():
                if (name, "data") not in data.own:
                    before = list(self.stages.items())[: list(self.stages).index(name)]
                    own = [self._items(*each) for each in before if each[1].kind == "synthesis"][-1]
                return round(own / (1 - stage.share))
        return own

    def _parts(self, needed: Estimate) -> list[str]:
        held = {
            "the sampler's weights": needed.sampler + needed.packed,
            "helper models": needed.helpers,
        }
        cache = "vLLM" if self._colocated and not needed.sampler else "KV cache"
        if not self.cluster.capacity:
            cache += " at least"
        phases = {
            "update": {"weights and optimiser": needed.state, "activations": needed.activations},
            "sampling": {"weights and optimiser": needed.resting, cache: needed.cache},
        }
        return [
            f"{phase}: " + ", ".join(f"{k} {gigabytes(v)}" for k, v in (parts | held).items() if v)
            for (phase, parts), present in zip(
                phases.items(), (needed.state, needed.cache), strict=True
            )
            if present
        ]

    def _fault(self, name: str) -> str | None:
        stage, needed, capacity = self.stages[name], self.memory[name], self.cluster.capacity or 0
        in_vllm = self._colocated and self._uses_engine(stage)
        least = replace(needed, cache=needed.least_cache)
        if isinstance(stage, TrainConfig) and needed.updating > capacity:
            keys = ["gradient_checkpointing=true"] * (not stage.gradient_checkpointing)
            keys += ["lora.rank=16"] * (not stage.lora.rank)
            listed = "".join(f"set stages.{name}.{key}, " for key in keys)
            fix = f"Use more devices, {listed}or lower stages.{name}.micro_batch_tokens."
        elif least.total > capacity:
            needed = least
            fix = "Set engine.sampler=vllm with engine.vllm.servers, or lower prompt.max_tokens."
        elif needed.total > capacity:
            fix = f"Lower engine.{'vllm.memory' if in_vllm else 'cache_gb'}, or leave it unset."
        elif in_vllm and needed.cache < needed.least_cache:
            return (
                f"vLLM gets {gigabytes(needed.cache)} of each device, and its weights and one "
                f"sequence need {gigabytes(needed.least_cache)}. Raise engine.vllm.memory, lower "
                "engine.vllm.context, or set engine.vllm.servers."
            )
        else:
            return None
        return (
            f"The stage '{name}' will not fit in {gigabytes(capacity)}: it needs about "
            f"{gigabytes(needed.total)} on each device. {fix}"
        )


def _helpers(stage: Stage) -> tuple[str | None, ...]:
    if isinstance(stage, RLStage) and stage.guidance.growth == "model":
        return (stage.guidance.miner,)
    return (stage.judge, stage.merger, stage.miner) if isinstance(stage, EvalStage) else ()
