"""Test-time strategies."""

from stratagem.strategies.attempt import Attempt, Strategy
from stratagem.strategies.chains import GREEDY, SAMPLE, SELF_CONSISTENCY
from stratagem.strategies.templates import TEMPLATES

STRATEGIES = {
    "greedy": GREEDY,
    "sample": SAMPLE,
    "self-consistency": SELF_CONSISTENCY,
    "templates": TEMPLATES,
}

__all__ = ["STRATEGIES", "Attempt", "Strategy"]
