"""The scorer stage: fits heads that predict a rollout's verdict, from graded rollouts."""

import json
import logging
from collections import deque
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal, read_json, write_text
from stratagem.core.formats import FORMAT, migrate_summary
from stratagem.core.plan_tags import knows_plans
from stratagem.core.problem import Problem
from stratagem.core.progress import progress
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.core.sampler import Meter
from stratagem.core.scoring import Part
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import all_of, run_sync
from stratagem.core.trajectory import Span, context_ids
from stratagem.evaluation.statistics import auc, auc_within
from stratagem.methods.e2c.rollout import ExploreExecute, PlanConfig
from stratagem.methods.rollouts import roll_out
from stratagem.models.devices import EngineConfig
from stratagem.models.loading import load_model
from stratagem.stages.base import (
    Artifact,
    Artifacts,
    Data,
    Needs,
    Results,
    Stage,
    StageContext,
)
from stratagem.stages.data_order import draw_batch
from stratagem.trainer.logprob_model import LogprobModel
from stratagem.trainer.scorer import FILE, Response, ScoreHead, mean_states, save_heads

logger = logging.getLogger(__name__)

_FOLDS = 5
_ROLLOUTS_AT_ONCE = 64


class ScorerStage(Stage):
    kind: Literal["scorer"] = "scorer"
    run_folder: str | None = Field(default=None, alias="run")
    """The run folder whose RL rollouts are learned from; by default this run's earlier stages."""
    limit: int = Field(default=10_000, ge=2)
    """Only this many rollouts are read, the newest."""
    problems: int = Field(default=0, ge=0)
    """Above 0, learn instead from fresh plans for this many training problems, each executed
    greedily. RL's rollouts are mostly of plans that the model has since stopped writing."""
    plans: int = Field(default=8, ge=2)
    """How many are sampled for each."""
    temperature: float = Field(default=0.9, gt=0)
    """For those plans."""

    def needs(self, made: Set[Artifact]) -> Needs:
        if self.problems:
            return Needs(data={"data": Data()}, takes={"plans"}, makes={"scorer"})
        return Needs(makes={"scorer"}, runs=[self.run_folder] if self.run_folder else [])

    def check(
        self, name: str, made: Set[Artifact], prompter: Prompter, engine: EngineConfig
    ) -> None:
        if not self.problems and not (
            self._other_journals() if self.run_folder else "trajectories" in made
        ):
            other = self.run_folder
            where = f"{other} has finished none" if other else "none comes before it"
            raise StratagemError(
                f"The stage '{name}' learns from an RL stage's rollouts, and {where}. Put it "
                f"after one, or set stages.{name}.run to a run folder that has one."
            )

    def most_tokens(self, prompt: PromptFormat, problems: Sequence[Problem]) -> int:
        return min(self.problems, len(problems)) * self.plans * prompt.most_tokens

    def run(self, context: StageContext, inputs: Artifacts) -> Results:
        if self.problems:
            return self._fit_afresh(context, inputs)
        journals = self._other_journals() if self.run_folder else inputs.files("trajectories")
        return _fit(self, context, journals)

    def _fit_afresh(self, context: StageContext, inputs: Artifacts) -> Results:
        """Where there is nothing to learn, the run goes on without a scorer."""
        journal = Journal(context.folder / "rollouts.jsonl")
        if knows_plans(context.prompter) and not ranks.on_rank_zero(journal.path.exists):
            text = "".join(json.dumps(each) + "\n" for each in self._sample(context, inputs))
            ranks.on_rank_zero(lambda: write_text(journal.path, text))
        tokens = {"sampled_tokens": sum(each["new_tokens"] for each in journal)}
        if len({each["status"] == "correct" for each in _read_graded([journal.path])}) == 2:
            return _fit(self, context, [journal.path]) | tokens
        cause = "its plans all fare alike" if journal.size else "the model writes no plans"
        logger.warning("The stage '%s' fits no scorer, as %s.", context.folder.name, cause)
        return {"rollouts": 0, "problems": 0, "heads": {}} | tokens

    def _sample(self, context: StageContext, inputs: Artifacts) -> list[dict[str, Any]]:
        given, seed = inputs.problems["data"], derive_seed(context.seed, "scorer")
        problems = draw_batch(given, min(self.problems, len(given)), 1, seed)

        async def try_plans(problem: Problem) -> list[dict[str, Any]]:
            meter = Meter(model.engine)
            writer = replace(model.writer(self.temperature, 0.95), sampler=meter)
            seeds = [derive_seed(seed, problem.key, number) for number in range(self.plans)]
            method = ExploreExecute(writer, PlanConfig(execution_temperature=0))
            group = method.group(problem.blind(), seeds)
            done = await all_of(roll_out(problem, each, context.grader) for each in group)
            return [r.record() | {"new_tokens": meter.tokens * (r is done[0])} for r in done]

        with inputs.model.load() as model:
            found = run_sync(all_of(map(try_plans, ranks.shard(problems))))
        return [record for own in ranks.gather_in_order(found) for record in own]

    def _other_journals(self) -> list[Path]:
        file = Path(self.run_folder or "").expanduser() / "summary.json"
        summary = migrate_summary(read_json(file, FORMAT)) if file.is_file() else {}
        stages = summary.get("stages", {}).values()
        return [file.parent / each["trajectories"] for each in stages if "trajectories" in each]


class ScorerExample(NamedTuple):
    """A logged rollout. `plan` is its response up to the end of the plan, if it has one."""

    answer: Response
    plan: Response | None
    right: bool


def _fit(stage: ScorerStage, context: StageContext, journals: Sequence[Path]) -> dict[str, Any]:
    records = deque(_read_graded(journals), stage.limit)
    # Copies of a rollout add no evidence. Sorted, a problem's rollouts share a pass.
    found = {_to_example(each, context.prompter, not stage.run_folder) for each in records}
    rollouts = sorted(found, key=lambda each: (each.answer[:2], each.right))
    if len({each.right for each in rollouts}) < 2:
        raise StratagemError(
            f"The stage '{context.folder.name}' needs right and wrong rollouts, and "
            f"{sum(each.right for each in rollouts)} of the {len(rollouts)} that it has are "
            "right. Train longer, or on other problems, and keep logged_problems above 0."
        )
    # Nothing is sampled, so the model takes the device even where vLLM is the sampler.
    model = LogprobModel(load_model(context.weights, context.engine), context.prompter.vocabulary)
    states = _compute_states(model, rollouts, context.folder.name)

    heads: dict[Part, ScoreHead] = {}
    figures = {}
    parts: tuple[Part, ...] = ("plan", "answer")
    for part in parts:
        own = [(r, each.right) for each in rollouts if (r := getattr(each, part))]
        right = np.array([verdict for _, verdict in own])
        if len(set(right)) == 2:
            inputs = np.stack([states[response] for response, _ in own])
            heads[part] = ScoreHead.fit(inputs, right)
            figures[part] = _cross_validate(inputs, right, [each.prompt for each, _ in own])
    ranks.on_rank_zero(lambda: save_heads(heads, context.folder / FILE))
    return {
        "scorer": f"{context.folder.name}/{FILE}",
        "rollouts": len(rollouts),
        "problems": len({each.answer.prompt for each in rollouts}),
        "heads": figures,
    }


def _read_graded(journals: Sequence[Path]) -> Iterator[dict[str, Any]]:
    for record in (record for journal in journals for record in Journal(journal)):
        if "images" in record:
            raise StratagemError("A scorer cannot learn from problems with images. Leave it out.")
        if record["status"] in ("correct", "wrong", "no_answer"):
            yield record


def _to_example(record: Mapping[str, Any], prompter: Prompter, own_run: bool) -> ScorerExample:
    spans = list(map(Span.from_record, record["spans"]))
    ids = [context_ids([span]) for span in spans]
    if own_run:
        # A run that hands back the model it was given has lost the tag tokens that it added.
        ids = [tuple(token for token in each if token < prompter.vocabulary) for each in ids]
    at = next((at for at, span in enumerate(spans) if span.sampled), 0)
    known = all(token < prompter.vocabulary for each in ids for token in each)
    if not (own_run or (known and prompter.decode(ids[at]).split() == spans[at].text.split())):
        raise StratagemError(
            "The rollouts hold another tokenizer's ids. Set run to a run of the same base model."
        )

    def response(end: int) -> Response:
        return Response(ids[0], tuple(token for each in ids[1:end] for token in each))

    ends = [at for at, span in enumerate(spans, 1) if span.role == "plan"]
    plan = response(ends[-1]) if ends else None
    return ScorerExample(response(len(spans)), plan, record["status"] == "correct")


def _compute_states(
    model: LogprobModel, rollouts: Sequence[ScorerExample], label: str
) -> dict[Response, np.ndarray]:
    """The mean state of every plan and answer. The ranks share the work."""
    starts = range(0, len(rollouts), _ROLLOUTS_AT_ONCE)
    own, found = ranks.shard(starts), dict[Response, np.ndarray]()
    with progress(label, len(own)) as advance:
        for start in own:
            chunk = rollouts[start : start + _ROLLOUTS_AT_ONCE]
            responses = list(dict.fromkeys(r for each in chunk for r in each[:2] if r))
            found.update(zip(responses, mean_states(model, responses), strict=True))
            advance()
    return {response: state for each in ranks.gather(found) for response, state in each.items()}


def _cross_validate(
    states: np.ndarray, right: np.ndarray, prompts: Sequence[tuple[int, ...]]
) -> dict[str, float | None]:
    """AUC, with each problem scored by a head that was fitted without it."""
    numbers = {prompt: number for number, prompt in enumerate(dict.fromkeys(prompts))}
    problems = np.array([numbers[prompt] for prompt in prompts])
    scores = np.empty(len(right))
    for fold in range(min(_FOLDS, len(numbers))):
        held = problems % _FOLDS == fold
        if len(set(right[~held])) < 2:
            return {"auc": None, "auc_within": None}
        scores[held] = ScoreHead.fit(states[~held], right[~held]).chances(states[held])
    return {"auc": auc(scores, right), "auc_within": auc_within(scores, right, problems)}
