"""A loaded model, for work that leaves its weights alone: search and evaluation."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stratagem.core.files import Journal
from stratagem.core.hardware import EngineConfig
from stratagem.core.models import load_model, weights_fingerprint
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.core.tasks import run_sync
from stratagem.evaluation.config import EvalConfig
from stratagem.evaluation.evaluator import Evaluator
from stratagem.evaluation.folder import EvaluationFolder
from stratagem.grading import Grader
from stratagem.methods.templates.build import LibraryBuilder
from stratagem.methods.templates.library import Library
from stratagem.methods.templates.search import SearchConfig
from stratagem.sampling.embedded import EmbeddedSampler


class Workbench:
    def __init__(
        self, weights: str, prompter: Prompter, grader: Grader, engine: EngineConfig, seed: int
    ) -> None:
        model = load_model(weights, engine)
        self.name, self.prompter, self.grader, self.seed = weights, prompter, grader, seed
        self.sampler = EmbeddedSampler(model, prompter, engine)
        # Stored work is reused only under these.
        self.conditions = {
            "weights": weights_fingerprint(model),
            "dtype": str(model.dtype).removeprefix("torch."),
            "seed": seed,
            "prompt": prompter.format.model_dump(),
        }

    def search(
        self, problems: Sequence[Problem], config: SearchConfig, journal: Journal
    ) -> Library:
        builder = LibraryBuilder(self.sampler, self.prompter, self.grader, config, self.seed)
        return run_sync(builder.build(problems, self.name, journal, self.conditions))

    def evaluate(
        self,
        sources: Mapping[str, Sequence[Problem]],
        config: EvalConfig,
        library: Library | None,
        out: Path | None,
    ) -> list[dict[str, Any]]:
        folder = EvaluationFolder(out, self.name, self.conditions) if out else None
        evaluator = Evaluator(self.sampler, self.prompter, self.grader, library, self.seed, folder)
        return run_sync(evaluator.evaluate(sources, config, out.name if out else "eval"))
