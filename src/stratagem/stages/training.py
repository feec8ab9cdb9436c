"""What every stage that trains shares: it validates, and hands on no model worse than its start."""

import gc
import shutil
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.launch import launched_ranks
from stratagem.core.plugins import require
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.core.seeds import derive_seed
from stratagem.core.training import Metrics
from stratagem.evaluation.selection import Scores, compute_lead, find_measure, judge
from stratagem.methods.templaterl.library import Library
from stratagem.methods.templaterl.library_file import load_library
from stratagem.methods.templaterl.rollout import GuidanceConfig, TemplateRL
from stratagem.models.devices import EngineConfig, dtype_name
from stratagem.models.encoder import Encoder
from stratagem.stages.advice import explain_no_gain
from stratagem.stages.base import Artifact, Artifacts, ModelLoader, Results, Stage, StageContext
from stratagem.stages.loop import Loop
from stratagem.stages.validation import FEWEST_WATCHED, Validation, measure_accuracy, summarize
from stratagem.trainer.config import TrainConfig
from stratagem.trainer.logprob_model import LogprobModel

_WEIGHT_FOLDERS = ("model", "adapter")


class TrainingStage(Stage, TrainConfig):
    @abstractmethod
    def make_loop(self, context: StageContext, inputs: Artifacts) -> Loop:
        """The stage's loop, with its `validation` set if `validates`."""

    def check(
        self, name: str, made: Set[Artifact], prompter: Prompter, engine: EngineConfig
    ) -> None:
        if self.lora.quantized:
            require("bitsandbytes", "qlora", "lora.quantized")
            if engine.sampler == "vllm" or launched_ranks() > 1:
                raise StratagemError(
                    f"stages.{name}.lora.quantized is for one device and the embedded sampler. "
                    "Turn it off, or run without vLLM and torchrun."
                )
        served = engine.sampler == "vllm" and engine.vllm.servers and self.needs(made).model
        if served and engine.vllm.weights == "adapter" and not self.lora.rank:
            raise StratagemError(
                f"engine.vllm.weights is adapter, and the stage '{name}' trains none. Set "
                f"stages.{name}.lora.rank, or engine.vllm.weights=disk."
            )

    def most_validation_tokens(self, prompt: PromptFormat, steps: int, problems: int) -> int:
        """A bound for `problems` validation problems. Confirming may take three more passes."""
        passes = -(-steps // self.validate_every) + 1 if self.validate_every else 12
        return self.validates * (min(passes, steps + 1) + 3) * problems * prompt.most_tokens

    def make_validation(
        self,
        context: StageContext,
        inputs: Artifacts,
        get_library: Callable[[], Library] | None = None,
        **changes: Any,
    ) -> Validation | None:
        """Validation of the model as it will be used: by accuracy, unless `changes` say else."""
        if not self.validates:
            return None
        problems = changes.setdefault("problems", inputs.validation)
        watched = len(problems) if self.validate_every else max(FEWEST_WATCHED, len(problems) // 4)
        changes.setdefault("measures", {"accuracy": measure_accuracy})
        if inputs.guidance:
            config = GuidanceConfig(**inputs.guidance.model_dump(), templates=1)
            encoder = Encoder(config.encoder, str(context.engine.torch_device()))
            library = get_library or partial(load_library, inputs.library)
            changes["method"] = lambda writer: TemplateRL(
                writer, library(), config, encoder=encoder
            )
        plans = inputs.model.prompter.format.plans
        return Validation(watched=watched, grader=context.grader, start_plans=plans, **changes)

    def run(self, context: StageContext, inputs: Artifacts) -> Results:
        # Training stages of one run must not repeat each other's batches.
        context = replace(context, seed=derive_seed(context.seed, context.folder.name))
        loop, folder = self.make_loop(context, inputs), context.folder
        loop.train()
        results = {"model": f"{folder.name}/model", "kept": "trained", **loop.results()}
        results["dtype"] = dtype_name(context.engine.torch_dtype())
        if loop.policy.adapter:
            results["adapter"] = f"{folder.name}/adapter"
        validation, records, history = loop.validation, loop.validations, loop.history
        step = loop.best_step if self.keep == "best" else len(history)
        stopped, format = (
            loop.has_fallen and len(history) < loop.steps,
            loop.context.prompter.format,
        )
        # The models that are compared next need the trainer's memory.
        del loop
        if validation and step:
            trained = inputs.model.at(folder / "model", format)
            found: Metrics = {"step": step, "stopped": stopped, "guided": bool(inputs.guidance)}
            if self.keep == "best":
                # What is handed on has exact weights, so scores of quantized ones do not count.
                known = {} if self.lora.quantized else records
                found |= _choose_model(validation, known, step, trained, inputs, folder, results)
            if results["kept"] != "trained":
                found["advice"] = explain_no_gain(self, history, records, found)
            results["validation"] = found
        files = ranks.on_rank_zero(lambda: sorted(p.name for p in folder.glob("model/*.*")))
        return results | {"model_files": files}


def _choose_model(
    validation: Validation,
    records: Mapping[int, Metrics],
    step: int,
    trained: ModelLoader,
    inputs: Artifacts,
    folder: Path,
    results: Results,
) -> Metrics:
    """Hold the trained model against the stage's start, and put the better one in its place.

    A stage that taught a format was judged on that format. So the run's last model is then held
    against the one that the run was given, too. If it fails, what was gained before the format
    stays.
    """
    started, best = time.monotonic(), trained
    scores, start = (records.get(at, {}).get("scores") for at in (step, 0))
    better, found = _compare(validation, trained, inputs.model, scores, start)
    if not better:
        best, scores, results["kept"] = inputs.model, start, "start"
    taught_format = any(each.get("taught_format") for each in (*inputs.earlier.values(), results))
    if inputs.given and taught_format and "accuracy" in validation.measures:
        by_accuracy = replace(validation, measures={"accuracy": measure_accuracy}, teach=None)
        known = scores and {"accuracy": scores["accuracy"]}
        better, found["given"] = _compare(by_accuracy, best, inputs.given, known, None)
        if not better:
            best, results["kept"] = inputs.given, "given"
            if name := _last_gain_before_format(inputs.earlier):
                path = folder.parent / inputs.earlier[name]["model"]
                best, results["back_to"] = best.at(path, best.prompter.format), name
    if best is not trained:
        # Another rank may still be reading the folder.
        ranks.gather(None)
        ranks.on_rank_zero(partial(_replace_model, folder, best))
        results.pop("adapter", None)
        results["plans"] = best.prompter.format.plans
    return found | {"confirming_seconds": round(time.monotonic() - started, 1)}


def _last_gain_before_format(earlier: Mapping[str, Results]) -> str | None:
    before = takewhile(lambda name: not earlier[name].get("taught_format"), earlier)
    return next((n for n in reversed(list(before)) if earlier[n].get("kept") == "trained"), None)


def _compare(
    validation: Validation,
    trained: ModelLoader,
    start: ModelLoader,
    trained_scores: Scores | None,
    start_scores: Scores | None,
) -> tuple[bool, Metrics]:
    """Whether `trained` is better, and the figures. Scores of the watched problems may be known."""
    problems, watched = validation.problems, validation.watched
    better, ours, theirs = judge(
        trained_scores or _score(validation, trained, problems[:watched]),
        start_scores or _score(validation, start, problems[:watched]),
        lambda: (
            _score(validation, trained, problems[watched:]),
            _score(validation, start, problems[watched:]),
        ),
    )
    return better, {
        "measure": find_measure(ours, theirs),
        "start": summarize(problems, theirs),
        "trained": summarize(problems, ours),
        "lead": compute_lead(ours, theirs),
    }


def _score(validation: Validation, model: ModelLoader, problems: Sequence[Problem]) -> Scores:
    if not problems:
        return {}
    # An earlier model holds reference cycles, and this one needs its memory.
    gc.collect()
    with model.load() as loaded:

        def get_logprobs() -> Any:
            return LogprobModel(loaded.on_device(), loaded.prompter.vocabulary).logprobs

        return dict(validation.measure(problems, loaded.writer, get_logprobs)["scores"])


def _replace_model(folder: Path, model: ModelLoader) -> None:
    """Move the trained weights to `rejected/`, and write `model` in their place."""
    shutil.rmtree(rejected := folder / "rejected", ignore_errors=True)
    rejected.mkdir()
    for part in filter(Path.exists, (folder / name for name in _WEIGHT_FOLDERS)):
        part.rename(rejected / part.name)
    model.save(folder / "model")
