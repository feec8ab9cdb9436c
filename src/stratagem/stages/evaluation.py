"""The evaluation stage: measures the accuracy and cost of test-time strategies."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from stratagem.core import dates
from stratagem.core.problem import Problem
from stratagem.core.tasks import run_sync
from stratagem.evaluation.config import EvalConfig
from stratagem.evaluation.evaluator import Evaluator
from stratagem.evaluation.folder import EvaluationFolder
from stratagem.evaluation.results import pooled, without_scores
from stratagem.methods.templaterl.library import STARTER, Library
from stratagem.methods.templaterl.library_file import load_library
from stratagem.methods.writer import Writer
from stratagem.models.encoder import Encoder
from stratagem.stages.context import LoadedModel, ModelLoader, StageContext
from stratagem.strategies import StrategyConfig, Tools
from stratagem.trainer.logprob_model import LogprobModel
from stratagem.trainer.scorer import LearnedScorer
from stratagem.verifiers import Grader

Problems = Mapping[str, Sequence[Problem]]


class EvalStage(EvalConfig):
    kind: Literal["eval"] = "eval"
    split: Literal["eval", "validation"] = "eval"
    """Whether data.eval or data.validation is evaluated on."""


def run_evaluation(
    stage: EvalStage,
    context: StageContext,
    models: ModelLoader,
    sources: Problems,
    library: Path,
    scorer: Path | None,
) -> dict[str, Any]:
    templates = load_library(library) if stage.needs_library else None
    encoder = Encoder(stage.encoder, str(context.engine.torch_device()))
    with models.load() as model:
        tools = strategy_tools(model, models, stage, encoder, context.grader, templates, scorer)
        results = evaluate(model, sources, stage, tools, context.seed, context.folder)
    setting = {key: results[0][key] for key in ("strategy", "budget", "guided")}
    first = [each for each in results if setting.items() <= each.items()]
    return pooled(first) | setting | {"results": [without_scores(each) for each in results]}


def strategy_tools(
    model: LoadedModel,
    models: ModelLoader,
    config: StrategyConfig,
    encoder: Encoder,
    grader: Grader,
    library: Library | None,
    scorer: Path | None,
) -> Tools:
    own = Writer(model.engine, model.prompter, config.temperature, config.top_p)
    writers: dict[str | None, Writer] = {None: own}
    for name in {config.judge, config.merger, config.miner} - {None}:
        helper = models.load_helper(str(name))
        writers[name] = Writer(helper.engine, helper.prompter, 0.0)
    helpers = {role: writers[getattr(config, role)] for role in ("judge", "merger", "miner")}
    learned = None
    if scorer:
        learned = LearnedScorer(LogprobModel(model.model, model.prompter.vocabulary), scorer)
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
) -> list[dict[str, Any]]:
    model.activate()
    conditions = model.conditions | {"prompt": tools.writer.prompter.format.model_dump()}
    folder = EvaluationFolder(out, model.name, conditions) if out else None
    evaluator = Evaluator(tools, seed, folder, model.concurrency)
    with dates.keeping(folder.date if folder else dates.today()):
        return run_sync(evaluator.evaluate(sources, config, out.name if out else "eval"))
