"""The sampler that runs in this process."""

from stratagem.sampling.embedded.sampler import EmbeddedSampler

__all__ = ["EmbeddedSampler"]
