"""Teach a language model to choose a strategy before it works out the steps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stratagem.core.errors import StopRun as StopRun
    from stratagem.core.errors import StratagemError as StratagemError
    from stratagem.core.problem import Problem as Problem
    from stratagem.core.trajectory import Trajectory as Trajectory
    from stratagem.data import load_problems as load_problems
    from stratagem.methods.base import Method as Method
    from stratagem.methods.rollouts import roll_out as roll_out
    from stratagem.methods.templaterl.actions import Action as Action
    from stratagem.methods.writer import Writer as Writer
    from stratagem.runs.compare import compare as compare
    from stratagem.runs.export import export as export
    from stratagem.runs.judge import Judge as Judge
    from stratagem.runs.library import build_library as build_library
    from stratagem.runs.records import read_rollouts as read_rollouts
    from stratagem.runs.records import read_samples as read_samples
    from stratagem.runs.run import run as run
    from stratagem.runs.solver import Solver as Solver
    from stratagem.runs.solver import evaluate as evaluate
    from stratagem.runs.teach import teach as teach
    from stratagem.stages.base import Data as Data
    from stratagem.stages.base import Needs as Needs
    from stratagem.stages.base import Stage as Stage
    from stratagem.teaching.guides import Guide as Guide
    from stratagem.trainer.losses import LossInputs as LossInputs

# Imported on first use, so that the command starts without torch.
_HOMES = {
    "Action": "methods.templaterl.actions",
    "Data": "stages.base",
    "Guide": "teaching.guides",
    "Judge": "runs.judge",
    "LossInputs": "trainer.losses",
    "Method": "methods.base",
    "Needs": "stages.base",
    "Problem": "core.problem",
    "Solver": "runs.solver",
    "Stage": "stages.base",
    "StopRun": "core.errors",
    "StratagemError": "core.errors",
    "Trajectory": "core.trajectory",
    "Writer": "methods.writer",
    "build_library": "runs.library",
    "compare": "runs.compare",
    "evaluate": "runs.solver",
    "export": "runs.export",
    "load_problems": "data",
    "read_rollouts": "runs.records",
    "read_samples": "runs.records",
    "roll_out": "methods.rollouts",
    "run": "runs.run",
    "teach": "runs.teach",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stratagem' has no attribute '{name}'")
    return getattr(import_module(f"stratagem.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
