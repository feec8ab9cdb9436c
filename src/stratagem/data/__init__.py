"""Load problems from files, the Hugging Face Hub or generators, and audit them before use."""

from stratagem.data.audit import Audit, audit, overlap_key
from stratagem.data.load import expand_sources, load_problems

__all__ = ["Audit", "audit", "expand_sources", "load_problems", "overlap_key"]
