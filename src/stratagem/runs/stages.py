"""What each kind of stage does. A stage takes up the model and library that the run has so far."""

import gc
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from stratagem.core.files import Journal, read_text, write_text
from stratagem.core.models import load_model, save_model
from stratagem.core.seeds import derive_seed
from stratagem.evaluation.results import pooled, without_scores
from stratagem.methods.templates.library import Library, library_file
from stratagem.runs.folder import RunFolder
from stratagem.runs.plan import Plan
from stratagem.runs.recipe import EvalStage, LibraryStage, RLStage, Stage
from stratagem.runs.workbench import Workbench
from stratagem.training.loop import Trainer


class Stages:
    def __init__(self, plan: Plan, folder: RunFolder) -> None:
        self.plan, self.folder, self.recipe = plan, folder, plan.recipe
        if plan.origin.library and not folder.library.exists():
            self._adopt(plan.origin.library)

    def run(self, name: str, stage: Stage) -> dict[str, Any]:
        try:
            match stage:
                case LibraryStage():
                    return self._library(name, stage)
                case RLStage():
                    return self._train(name, stage)
                case EvalStage():
                    return self._evaluate(name, stage)
        finally:
            # Models hold reference cycles, and the next stage needs the memory.
            gc.collect()

    def _library(self, name: str, stage: LibraryStage) -> dict[str, Any]:
        if stage.file:
            self._adopt(Path(stage.file))
        else:
            journal = Journal(self.folder.path / name / "search.jsonl")
            self._workbench().search(self.plan.seeds, stage, journal).save(self.folder.library)
        library = Library.load(self.folder.library)
        search = library.search.model_dump(exclude={"model"}) if library.search else {}
        return {"library": self.folder.library.name, "templates": len(library.templates), **search}

    def _evaluate(self, name: str, stage: EvalStage) -> dict[str, Any]:
        library = Library.load(self.folder.library) if stage.needs_library else None
        results = self._workbench().evaluate(
            self.plan.eval, stage, library, self.folder.path / name
        )
        setting = {key: results[0][key] for key in ("strategy", "budget", "guided")}
        return pooled(results) | setting | {"results": [without_scores(each) for each in results]}

    def _train(self, name: str, stage: RLStage) -> dict[str, Any]:
        method, path = stage.method_class(), self.folder.path / name
        if stage.needs_library:
            method = partial(
                method, library=Library.load(self.folder.library), config=stage.guidance
            )
        engine, prompter = self.recipe.engine, self.plan.prompter
        model = load_model(self._weights(), engine, torch.float32)
        # Stages of one run must not repeat each other's batches.
        seed = derive_seed(self.recipe.seed, name)
        Trainer(model, prompter, self.plan.grader, method, stage, engine, seed).train(
            self.plan.train, path
        )
        save_model(model, prompter, path / "model")
        steps = list(Journal(path / "metrics.jsonl"))
        return {
            "model": f"{name}/model",
            "steps": len(steps),
            "sampled_tokens": sum(step["tokens"]["sampled"] for step in steps),
            "no_signal": fmean(step["no_signal"] for step in steps),
        }

    def _weights(self) -> str:
        return str(self.folder.trained_model() or self.plan.origin.weights)

    def _workbench(self) -> Workbench:
        plan, recipe = self.plan, self.recipe
        return Workbench(self._weights(), plan.prompter, plan.grader, recipe.engine, recipe.seed)

    def _adopt(self, library: Path) -> None:
        """Copied as text, to keep its comments."""
        write_text(self.folder.library, read_text(library_file(library)))
