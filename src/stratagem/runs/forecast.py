"""What each stage of a run will need in memory, disk and tokens, and whether it fits."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import torch

from stratagem.core.launch import launched_ranks, local_ranks
from stratagem.core.problem import Problem
from stratagem.models.devices import EngineConfig, device_bytes, dtype_name
from stratagem.models.loading import empty_model
from stratagem.models.main_memory import require_free
from stratagem.runs.datasets import Datasets
from stratagem.runs.disk import DiskUse, estimate_disk_use, find_disk_peaks, gigabytes
from stratagem.runs.memory import Estimate, estimate, estimate_helper_bytes, own_weights_bytes, room
from stratagem.runs.origin import Origin, find_origin
from stratagem.runs.recipe import Recipe
from stratagem.stages.base import Needs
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
    def __init__(
        self,
        recipe: Recipe,
        needs: Mapping[str, Needs],
        origin: Origin,
        data: Datasets,
        cluster: Cluster,
    ) -> None:
        self.recipe, self.needs, self.origin, self.data = recipe, needs, origin, data
        self.cluster, self.stages = cluster, recipe.stages
        self._engine = recipe.engine.but(dtype=cluster.dtype)
        self._model = cache(lambda weights: empty_model(weights, self._engine))
        self.memory = {name: self._memory(name) for name in self.stages}
        if (capacity := cluster.capacity) and self._colocated and not self._engine.vllm.memory:
            share = room(capacity, self._beside_vllm) / capacity
            self._engine = self._engine.but(vllm=self._engine.vllm.but(memory=share))
            self.memory = {name: self._memory(name) for name in self.stages}
        self.disk = {name: self._disk(name) for name in self.stages}

    def held(self, name: str) -> float:
        """The bytes of a device that are not available to this stage's KV cache."""
        return self._beside_vllm if self._colocated else self.memory[name].beside_cache

    def tokens(self, name: str) -> int | None:
        prompt, problems = self.recipe.prompt, self._problems(name)
        most = self.stages[name].most_tokens(prompt, problems)
        if most is None or not (stage := self.recipe.training.get(name)):
            return most
        steps, held = -(-stage.draws(len(problems)) // stage.batch), self.data.validated_on
        return most + stage.most_validation_tokens(prompt, steps, len(held.get(name, ())))

    def describe(self) -> list[str]:
        lines, peaks = [f"Planned for {self.cluster}."], find_disk_peaks(self.disk)
        for name, needed in self.memory.items():
            most = self.tokens(name)
            tokens = "" if most is None else f", at most {most:,} tokens sampled"
            lines.append(
                f"Stage '{name}': memory per device {gigabytes(needed.total)}, peak disk "
                f"{gigabytes(peaks[name])}{tokens}."
            )
            lines += [f"    {line}" for line in self._parts(needed)]
        left = sum(use.left for use in self.disk.values())
        return [*lines, f"The run leaves {gigabytes(left)} of checkpoints and models."]

    def faults(self) -> list[str]:
        """Messages for what will not fit, with the keys to change. Empty if memory is unknown."""
        found = (self._fault(name) for name in self.stages if self.cluster.capacity)
        return list(dict.fromkeys(filter(None, found)))

    def check_free_memory(self, finished: Collection[str]) -> None:
        """On a CPU, refuse an update that would be killed. Sampling checks as its cache grows."""
        for name, stage in self.recipe.training.items():
            if self.cluster.device.type == "cpu" and name not in finished:
                needed = self.memory[name].updating * local_ranks()
                fix = f"Close other programs, {_list_savings(name, stage)}"
                require_free(needed, f"The stage '{name}'", fix)

    @property
    def _colocated(self) -> bool:
        engine = self._engine
        return engine.sampler == "vllm" and not engine.vllm.servers

    @property
    def _beside_vllm(self) -> float:
        """The most that any stage holds beside vLLM, whose share is fixed when it starts."""
        sampling = filter(self._uses_engine, self.stages)
        return max((self.memory[name].beside_cache for name in sampling), default=0)

    def _uses_engine(self, name: str) -> bool:
        return self.needs[name].model is True and not self.origin.endpoint

    def _memory(self, name: str) -> Estimate:
        origin, engine, capacity = self.origin, self._engine, self.cluster.capacity or 0
        needs, training = self.needs[name], self.recipe.training.get(name)
        if not (needs.model or training):
            return Estimate()
        if isinstance(needs.model, str):
            origin, engine = find_origin(needs.model), engine.but(sampler="embedded")
        helpers = estimate_helper_bytes(needs.helpers, engine, capacity)
        if origin.endpoint:
            return Estimate(helpers=helpers)
        if engine.sampler == "vllm":
            helpers += own_weights_bytes(self._model(origin.weights), engine, needs.scores)
        return estimate(
            self._model(origin.weights),
            training,
            engine,
            self.recipe.prompt.max_tokens,
            devices=self.cluster.devices,
            device=self.cluster.device,
            capacity=capacity,
            helpers=helpers,
        )

    def _disk(self, name: str) -> DiskUse:
        if not (stage := self.recipe.training.get(name)):
            return DiskUse()
        model = self._model(self.origin.weights)
        return estimate_disk_use(model, stage, self._engine, len(self._problems(name)))

    def _problems(self, name: str) -> Sequence[Problem]:
        """A stage's problems. Each problem of an earlier stage is taken to give one example."""
        needs, data = self.needs[name], self.data
        if needs.split:
            sources = data.eval.values() if needs.split == "eval" else [data.validation]
            limit = getattr(self.stages[name], "limit", None)
            return [problem for source in sources for problem in source[:limit]]
        if "examples" in needs.takes:
            before = list(self.stages)[: list(self.stages).index(name)]
            writer = [each for each in before if "examples" in self.needs[each].makes][-1]
            return self._problems(writer)[: getattr(self.stages[writer], "problems", None)]
        return data.seeds if needs.seeds else data.stages[name].get("data", [])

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
        stage, needed = self.recipe.training.get(name), self.memory[name]
        capacity = self.cluster.capacity or 0
        in_vllm = self._colocated and self._uses_engine(name)
        least = replace(needed, cache=needed.least_cache)
        if stage and needed.updating > capacity:
            fix = f"Use more devices, {_list_savings(name, stage)}"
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


def _list_savings(name: str, stage: TrainConfig) -> str:
    keys = ["gradient_checkpointing=true"] * (not stage.gradient_checkpointing)
    keys += ["lora.rank=16"] * (not stage.lora.rank)
    listed = "".join(f"set stages.{name}.{key}, " for key in keys)
    return f"{listed}or lower stages.{name}.micro_batch_tokens."
