"""vLLM as the sampler: servers, or an engine inside this process."""

from stratagem.core.hardware import EngineConfig
from stratagem.core.prompts import Prompter
from stratagem.sampling.vllm.base import VllmSampler, Weights
from stratagem.sampling.vllm.colocated import ColocatedSampler
from stratagem.sampling.vllm.proof import Proof
from stratagem.sampling.vllm.servers import ServerSampler

__all__ = ["Proof", "VllmSampler", "Weights", "open_vllm"]


def open_vllm(model: str, prompter: Prompter, engine: EngineConfig) -> VllmSampler:
    """`model` gives the architecture. Weights come with `load` or `update`."""
    if engine.vllm.servers:
        return ServerSampler(prompter, engine.vllm)
    return ColocatedSampler(model, prompter, engine)
