"""Teach a language model to choose a strategy before it works out the steps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stratagem.core.errors import StratagemError
    from stratagem.core.problem import Problem
    from stratagem.data import load_problems
    from stratagem.methods.base import Method
    from stratagem.runs.compare import compare
    from stratagem.runs.run import run
    from stratagem.runs.solver import Solver, evaluate

__all__ = [
    "Method",
    "Problem",
    "Solver",
    "StratagemError",
    "compare",
    "evaluate",
    "load_problems",
    "run",
]

# Imported on first use, so that the command starts without torch.
_HOMES = {
    "Method": "methods.base",
    "Problem": "core.problem",
    "Solver": "runs.solver",
    "StratagemError": "core.errors",
    "compare": "runs.compare",
    "evaluate": "runs.solver",
    "load_problems": "data",
    "run": "runs.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stratagem' has no attribute '{name}'")
    return getattr(import_module(f"stratagem.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
