"""Template retrieval: by PCC (TemplateRL, Appendix C.3), sub-questions, meaning or outcomes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, Literal, NamedTuple

from pydantic import Field, NonNegativeFloat

from stratagem.core.config import Config
from stratagem.core.problem import Problem
from stratagem.methods.kinds import recognize_kind, shorten_question
from stratagem.methods.templaterl.library import Library, Template
from stratagem.methods.templaterl.pcc import PCCEstimator
from stratagem.methods.writer import Writer

# Outcome retrieval chooses among this many times the templates that it needs.
_NEIGHBOURHOOD = 4

MOST_RETRIEVAL_TOKENS = 6 + 6 + 32
"""Two counts of a problem's conditions, and a miner's reply."""

Embedder = Callable[[Sequence[str]], Any]
"""Gives a unit vector for each text, as an array of [texts, width]."""


class RetrievalConfig(Config):
    retrieval: Literal["pcc", "subquestions", "semantic", "unified", "outcome"] = "pcc"
    """How templates are matched to a problem."""
    round_pcc: bool = False
    """Round each template's mean counts, so that a well-supported 2.1 ties with a lone 2."""
    rank_weights: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (1, 1, 1)
    """For unified: the weights of the ranks by PCC, by sub-questions and by meaning."""
    encoder: str = "sentence-transformers/all-mpnet-base-v2"
    """What embeds text: a sentence-transformers model, or `module:name` of a function."""
    growth: Literal["keywords", "model"] | None = None
    """Mine new templates from rollouts that succeed, in this way."""
    miner: str | None = None
    """The model or endpoint that mines; the model itself by default."""
    max_templates: int = Field(default=200, ge=1)
    """Beyond this, growth makes room by dropping the least successful."""
    fade: float = Field(default=0.9, gt=0, le=1)
    """What is left of a template's outcomes after a training step."""


class Query(NamedTuple):
    question: str
    pcc: int
    subquestions: int
    kind: str | None = None


@dataclass(frozen=True, slots=True)
class TemplateRetriever:
    config: RetrievalConfig
    estimator: PCCEstimator
    encoder: Embedder | None = None

    async def choose(
        self, library: Library, problem: Problem, writer: Writer, count: int, seed: int
    ) -> list[Template]:
        pcc, parts = await self.estimator.of(problem, writer), 0
        if self.config.retrieval in ("subquestions", "unified"):
            parts = await self.estimator.of(problem, writer, "subquestions")
        kind = recognize_kind(problem, library.kinds)
        query = Query(shorten_question(problem.question), pcc, parts, kind)
        random = Random(seed) if writer.temperature else None
        return retrieve(library, query, count, self.config, self.encoder, random)


def retrieve(
    library: Library,
    query: Query,
    count: int,
    config: RetrievalConfig,
    encoder: Embedder | None,
    random: Random | None = None,
) -> list[Template]:
    """The `count` best templates for `query`: pinned ones, those validated for its kind by their
    gain, and then the nearest. Ties go to more support, and then to the earlier. Without `random`,
    outcomes are scored by their posterior mean."""
    by_meaning = query.kind is None and config.retrieval in ("semantic", "unified")
    fitting = (
        t for t in library.templates if t.gain(query.kind) or not t.gains or by_meaning or t.pinned
    )
    usable = sorted((t for t in fitting if not t.disabled), key=lambda t: -t.support)
    gains = [gain.size if (gain := template.gain(query.kind)) else 0.0 for template in usable]
    exact = not config.round_pcc
    metric = "pcc" if config.retrieval == "outcome" else config.retrieval
    if metric == "unified":
        columns = [
            _ranks(_distances(usable, query, m, encoder, exact))
            for m in ("pcc", "subquestions", "semantic")
        ]
        weighted = (
            zip(config.rank_weights, row, strict=True) for row in zip(*columns, strict=True)
        )
        distances = [sum(weight * rank for weight, rank in row) for row in weighted]
    else:
        distances = _distances(usable, query, metric, encoder, exact)
    # Rounded, so that 2.1 and 1.9 are equally far from 2.
    order = sorted(range(len(usable)), key=lambda at: (-gains[at], round(distances[at], 6)))
    pinned, others = (
        [usable[at] for at in order if usable[at].pinned == flag] for flag in (True, False)
    )
    if config.retrieval == "outcome":
        nearby = others[: _NEIGHBOURHOOD * count]
        others = sorted(nearby, key=lambda template: -thompson_score(template, query.pcc, random))
    return [*pinned, *others][:count]


def _distances(
    templates: Sequence[Template], query: Query, metric: str, encoder: Embedder | None, exact: bool
) -> list[float]:
    if metric != "semantic":
        by_pcc = metric == "pcc"
        means = (t.pcc if by_pcc or t.subquestions is None else t.subquestions for t in templates)
        wanted = query.pcc if by_pcc else query.subquestions
        return [abs((mean if exact else int(mean + 0.5)) - wanted) for mean in means]
    questions = [t.questions or ((t.example.question,) if t.example else ()) for t in templates]
    assert encoder
    vectors = iter(encoder([query.question, *(text for texts in questions for text in texts)]))
    asked = next(vectors)
    # The mean cosine distance to a template's problems; the farthest, for one that has none.
    return [
        1 - sum(float(next(vectors) @ asked) for _ in texts) / len(texts) if texts else 2.0
        for texts in questions
    ]


def _ranks(distances: Sequence[float]) -> list[int]:
    """The rank of each distance. Equal distances share a rank."""
    rounded = [round(distance, 6) for distance in distances]
    first = {value: at for at, value in reversed(list(enumerate(sorted(rounded))))}
    return [first[value] for value in rounded]


def thompson_score(template: Template, pcc: int, random: Random | None) -> float:
    """Thompson sampling from a Beta posterior. An outcome's weight halves per unit of PCC gap."""
    won = 1 + sum(successes / 2 ** min(abs(at - pcc), 30) for at, successes, _ in template.outcomes)
    lost = 1 + sum(failures / 2 ** min(abs(at - pcc), 30) for at, _, failures in template.outcomes)
    return random.betavariate(won, lost) if random else won / (won + lost)
