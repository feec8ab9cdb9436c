"""A vote among retrieved templates, with one rollout each."""

from collections.abc import Sequence

from stratagem.methods.templaterl.library import Template
from stratagem.methods.templaterl.pcc import PCCEstimator
from stratagem.methods.templaterl.retrieval import RetrievalConfig, TemplateRetriever
from stratagem.methods.templaterl.rollout import follow
from stratagem.strategies.attempt import Attempt, Outcome, Strategy
from stratagem.strategies.poll import poll


async def _write(attempt: Attempt) -> Outcome:
    library, problem, writer = attempt.tools.library, attempt.problem, attempt.writer
    retriever = TemplateRetriever(attempt.config, PCCEstimator(library.pcc), attempt.tools.encoder)
    found = await retriever.choose(
        library, problem, writer, attempt.budget, attempt.seed("templates")
    )
    if retriever.estimator.unparsed:
        attempt.fallbacks["count"] += retriever.estimator.unparsed
    turns: Sequence[Template | None] = found or [None]
    return await poll(
        attempt,
        lambda n: follow(writer, problem, library, turns[n % len(turns)], attempt.seed(n)),
        [1] * attempt.budget,
        [template.name for template in found],
    )


STRATEGY = Strategy(_write, needs_library=True, keys=("confidence", *RetrievalConfig.model_fields))
