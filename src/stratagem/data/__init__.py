"""Problem sources, and the audit of what they hold."""

from stratagem.data.audit import Audit, audit
from stratagem.data.load import expand_sources, load_problems

__all__ = ["Audit", "audit", "expand_sources", "load_problems"]
