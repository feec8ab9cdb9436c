"""The evaluation stage: measures the accuracy and cost of test-time strategies."""

from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any, Literal

from stratagem.core import dates
from stratagem.core.problem import Problem
from stratagem.core.prompts import PromptFormat
from stratagem.core.tasks import run_sync
from stratagem.evaluation.config import EvalConfig
from stratagem.evaluation.evaluator import Evaluator
from stratagem.evaluation.folder import EvaluationFolder
from stratagem.evaluation.results import pool_results, without_scores
from stratagem.methods.templaterl.library import STARTER, Library
from stratagem.methods.templaterl.library_file import load_library
from stratagem.methods.writer import Writer
from stratagem.models.encoder import Encoder
from stratagem.stages.base import (
    Artifact,
    Artifacts,
    LoadedModel,
    ModelLoader,
    Needs,
    Results,
    Stage,
    StageContext,
)
from stratagem.strategies import STRATEGIES, StrategyConfig, Tools
from stratagem.strategies.bounds import most_tokens
from stratagem.trainer.logprob_model import LogprobModel
from stratagem.trainer.scorer import LearnedScorer
from stratagem.verifiers import Grader

Problems = Mapping[str, Sequence[Problem]]


class EvalStage(Stage, EvalConfig):
    kind: Literal["eval"] = "eval"
    split: Literal["eval", "validation"] = "eval"
    """Whether data.eval or data.validation is evaluated on."""

    def needs(self, made: Set[Artifact]) -> Needs:
        takes: dict[Artifact, bool] = {"library": self.needs_library, "scorer": self.needs_scorer}
        return Needs(
            split=self.split,
            takes={artifact for artifact, needed in takes.items() if needed},
            helpers=(self.judge, self.merger, self.miner),
            scores=self.needs_scorer,
        )

    def most_tokens(self, prompt: PromptFormat, problems: Sequence[Problem]) -> int:
        rating = self.judge_tokens * self.judge_adherence
        return len(problems) * sum(
            each.samples * (most_tokens(each.strategy, each.budget, each.config, prompt) + rating)
            + 3 * prompt.most_tokens * self.steering
            for each in self.settings()
        )

    def run(self, context: StageContext, inputs: Artifacts) -> Results:
        if self.needs_scorer and not inputs.scorer:
            # The scorer stage found nothing to learn, and has said so.
            others = [name for name in self.strategy or () if not STRATEGIES[name].needs_scorer]
            return self.but(strategy=others or None, scored=False).run(context, inputs)
        library = load_library(inputs.library) if self.needs_library else None
        encoder = Encoder(self.encoder, str(context.engine.torch_device()))
        models, scorer = inputs.model, inputs.scorer if self.needs_scorer else None
        with models.load() as model:
            tools = load_strategy_tools(
                model, models, self, encoder, context.grader, library, scorer
            )
            results = evaluate(
                model, inputs.problems, self, tools, context.seed, context.folder, inputs.seen
            )
        return self.summarize(results)

    def summarize(self, results: Sequence[Mapping[str, Any]]) -> Results:
        """The first setting's figures over all sources, and each result."""
        setting = {key: results[0][key] for key in ("strategy", "budget", "guided")}
        first = [each for each in results if setting.items() <= each.items()]
        return (
            pool_results(first) | setting | {"results": [without_scores(each) for each in results]}
        )


def load_strategy_tools(
    model: LoadedModel,
    models: ModelLoader,
    config: StrategyConfig,
    encoder: Encoder,
    grader: Grader,
    library: Library | None,
    scorer: Path | None,
) -> Tools:
    own = model.writer(config.temperature, config.top_p)
    writers: dict[str | None, Writer] = {None: own}
    for name in {config.judge, config.merger, config.miner} - {None}:
        writers[name] = models.load_helper(str(name)).writer()
    helpers = {role: writers[getattr(config, role)] for role in ("judge", "merger", "miner")}
    learned = None
    if scorer:
        learned = LearnedScorer(LogprobModel(model.on_device(), model.prompter.vocabulary), scorer)
    return Tools(
        writer=own,
        **helpers,
        encoder=encoder,
        grader=grader,
        library=library or STARTER,
        scorer=learned,
    )


def evaluate(
    model: LoadedModel,
    sources: Problems,
    config: EvalConfig,
    tools: Tools,
    seed: int,
    out: Path | None,
    seen: Set[str],
    is_shared: bool = False,
) -> list[dict[str, Any]]:
    model.activate()
    conditions = model.conditions | {"prompt": tools.writer.prompter.format.model_dump()}
    folder = EvaluationFolder(out, model.name, conditions, is_shared) if out else None
    evaluator = Evaluator(tools, seed, folder, model.concurrency)
    with dates.keeping(folder.date if folder else dates.today()):
        return run_sync(evaluator.evaluate(sources, config, out.name if out else "eval", seen))
