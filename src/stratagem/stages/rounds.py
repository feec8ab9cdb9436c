"""The rounds stage: samples under each kind's guide, and trains on the verified rollouts after the
bare prompt, so that the gain stays when the guide is taken away."""

import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import cached_property
from random import Random
from statistics import fmean
from typing import Any, Literal, NamedTuple

from pydantic import Field

from stratagem.core import ranks
from stratagem.core.files import Journal, write_text
from stratagem.core.problem import Problem
from stratagem.core.progress import Stopwatch
from stratagem.core.prompts import PromptFormat
from stratagem.core.seeds import derive_seed
from stratagem.core.sequences import take_turns
from stratagem.core.tasks import all_of
from stratagem.core.training import Metrics, TrainingSample
from stratagem.core.trajectory import Span
from stratagem.methods.kinds import sort_into_kinds
from stratagem.methods.plain import begin_chain
from stratagem.methods.solutions import skip_thought, teach, teach_solution
from stratagem.methods.templaterl.library_file import load_library
from stratagem.methods.writer import Writer
from stratagem.rl.imitation import imitate
from stratagem.stages.base import Artifact, Artifacts, Data, Needs, StageContext
from stratagem.stages.budgeted_loop import BudgetConfig, BudgetedLoop
from stratagem.stages.data_order import draw_batch
from stratagem.stages.loop import Loop, load_for_training
from stratagem.stages.training import TrainingStage
from stratagem.teaching.anchors import choose_anchors
from stratagem.teaching.curriculum import Attempts, Curriculum, is_lesson
from stratagem.teaching.guides import GuideChoice, bare_answer, read_guides, repeat_examples
from stratagem.teaching.race import is_right, read_heats
from stratagem.trainer.config import LoraConfig, LossConfig
from stratagem.trainer.trainer import Trainer

_ANCHOR_TOKENS = 96
_REPLAYABLE = 256


class RoundsStage(BudgetConfig, TrainingStage):
    kind: Literal["rounds"] = "rounds"
    epochs: float | None = Field(default=4, gt=0)
    batch: int = Field(default=64, ge=1)
    lr: float = Field(default=3e-4, ge=0)
    warmup: float = Field(default=0.0, ge=0, le=1)
    lora: LoraConfig = LoraConfig(rank=16)
    mini_batch: int = Field(default=8, ge=1)
    """Rollouts in an update."""
    retries: int = Field(default=1, ge=0)
    """The most sampled tries at a problem whose greedy one fails."""
    temperature: float = Field(default=0.9, gt=0)
    """For those."""
    replay: float = Field(default=0.5, ge=0)
    """How many earlier lessons a round trains on again, as a share of its batch."""
    anchors: int = Field(default=48, ge=0)
    """How many prompts outside the task the first model answers."""
    anchor_share: float = Field(default=0.15, ge=0)
    """How many of those replies a round trains on, as a share of its batch."""

    def needs(self, made: Set[Artifact]) -> Needs:
        return Needs(data={"data": Data()}, takes={"guides"}, makes={"model", "trajectories"})

    def most_tokens(self, prompt: PromptFormat, problems: Sequence[Problem]) -> int:
        each, anchors = (1 + self.retries) * prompt.most_tokens, self.anchors * _ANCHOR_TOKENS
        total = self.draws(len(problems)) * each
        return anchors + (min(total, self.tokens + self.batch * each) if self.tokens else total)

    def make_loop(self, context: StageContext, inputs: Artifacts) -> Loop:
        loop = RoundsLoop(load_for_training(self, context), self, context, inputs)
        loop.validation = self.make_validation(context, inputs)
        return loop


class _Lesson(NamedTuple):
    problem: Problem
    reply: Sequence[Span] | str | None
    """A rollout's spans, with any guide's prompt; or a text; or None for the problem's solution."""
    source: str


class RoundsLoop(BudgetedLoop):
    config: RoundsStage

    def __init__(
        self, model: Any, config: RoundsStage, context: StageContext, inputs: Artifacts
    ) -> None:
        problems, earlier = inputs.problems["data"], inputs.earlier.values()
        spent = sum(
            each.get("sampled_tokens", 0)
            for each in earlier
            if each["kind"] in ("library", "race", "rounds")
        )
        super().__init__(model, problems, config, context, spent)
        self.inputs, self.timer = inputs, Stopwatch()
        stored = read_guides(inputs.files("guides")[-1]).kinds
        self.kinds = sort_into_kinds(
            problems, {kind: each.questions for kind, each in stored.items()}
        )
        self.choices = {kind: stored.get(kind, GuideChoice()) for kind in self.kinds}
        library = load_library(inputs.library) if inputs.library.exists() else None
        self.guides = {kind: choice.make(library) for kind, choice in self.choices.items()}
        self.curriculum = Curriculum(self.kinds, context.seed)
        self.by_key = {problem.key: problem for problem in problems}
        self.earlier = {kind: deque[_Lesson](maxlen=_REPLAYABLE) for kind in self.kinds}
        self.trainer = Trainer(
            self.policy, LossConfig(normalize="token", mini_batch=config.mini_batch)
        )

    def batch(self, step: int) -> list[tuple[str, Problem]]:
        """The first round samples nothing: it trains on what the race has left."""
        if step == 1 and self._left_by_race:
            return []
        return self.curriculum.draw(len(super().batch(step)), step)

    def step(
        self, batch: Sequence[tuple[str, Problem]], step: int, lr: float
    ) -> tuple[Metrics, list[Metrics]]:
        self.timer.seconds.clear()
        before, seed = self.count_tokens(), derive_seed(self.context.seed, step)
        with self.timer("sample"):
            self.engine.update_weights(self.policy, self.policy.optimizer.updates)
            anchors = self.anchors
            own = ranks.shard(list(enumerate(batch)))
            tries = self.stop.run(
                all_of(self._attempt(*each, derive_seed(seed, at)) for at, each in own)
            )
            self.engine.release()
        records = ranks.gather_in_order(tries)
        lessons = [*self._draw_replay(seed), *self._choose_lessons(batch, records)]
        for kind, given in self._left_by_race.items() if step == 1 else ():
            lessons += given
            self.curriculum.credit(kind, len(given))
        self._remember(each for own in records for each in own)
        count = round(self.config.anchor_share * self.config.batch)
        lessons += draw_batch(anchors, count, step, self.context.seed) if anchors else []
        Random(seed).shuffle(lessons)
        self.curriculum.learn(
            [_outcome(kind, own) for (kind, _), own in zip(batch, records, strict=True)]
        )

        mine = set(ranks.shard(range(len(lessons))))
        groups = [[self._to_sample(each)] if at in mine else [] for at, each in enumerate(lessons)]
        # A bare answer takes the place of a sample, and so counts against the budget as one.
        answers = [each.reply for each in lessons if isinstance(each.reply, str)]
        cost = sum(len(self.context.prompter.inject(text, "step").ids) + 1 for text in answers)
        cost += self.spent_since(before)["sampled"]
        rate = self.learning_rate(step, cost, lr)
        update = self.trainer.train_step(groups or [[]], rate)
        self.budget.costs.append(cost)
        return {
            "lr": rate,
            **_describe(records),
            "lessons": {
                name: sum(each.source == name for each in lessons)
                for name in sorted({each.source for each in lessons})
            },
            **{key: update[key] for key in ("loss", "grad_norm", "skipped_updates")},
            "tokens": self.spent_since(before) | {"trained": update["trained_tokens"]},
            "seconds": {
                "sample": round(self.timer.seconds["sample"], 3),
                "update": round(update["seconds"], 3),
            },
        }, [record for own in records for record in own]

    def resume(self) -> None:
        super().resume()
        logged = self.journals["trajectories"]
        self._remember(ranks.on_rank_zero(lambda: [each for each in logged if each["lesson"]]))

    def note(self, metrics: Metrics) -> str:
        solved = f"solved {metrics['solved']:.0%}, " if "solved" in metrics else ""
        return f"{solved}loss {metrics['loss'] or 0:.3f}"

    def state(self) -> dict[str, Any]:
        return super().state() | {"curriculum": self.curriculum.state()}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self.curriculum.restore(state["curriculum"])

    @cached_property
    def anchors(self) -> list[_Lesson]:
        """Sampled before the first update, and then kept in the stage's folder."""
        problems = choose_anchors(self.items, self.config.anchors, self.context.seed)
        journal = Journal(self.context.folder / "anchors.jsonl")
        if not self.history:
            prompter = self.context.prompter.but(max_tokens=_ANCHOR_TOKENS)
            writer = Writer(self.engine, prompter, 0.0)
            written = self.stop.run(
                all_of(writer.step(begin_chain(writer, p), 0) for p in ranks.shard(problems))
            )
            lines = ranks.gather_in_order([json.dumps(each.record()) + "\n" for each in written])
            ranks.on_rank_zero(lambda: write_text(journal.path, "".join(lines)))
        replies = ranks.on_rank_zero(lambda: list(journal))
        return [
            _Lesson(p, _spans(record), "anchor")
            for p, record in zip(problems, replies, strict=True)
        ]

    async def _attempt(self, kind: str, problem: Problem, seed: int) -> list[Metrics]:
        if self.choices[kind].guide == "answers":
            return []
        tries = await Attempts(
            guide=self.guides[kind],
            guided=self.curriculum.is_guided(kind),
            choice=self.choices[kind],
            writer=Writer(self.engine, self.context.prompter, self.config.temperature, top_p=0.95),
            grader=self.context.grader,
            retries=self.config.retries,
        ).run(problem, seed)
        return [each | {"kind": kind, "key": problem.key} for each in tries]

    def _choose_lessons(
        self, batch: Sequence[tuple[str, Problem]], records: Sequence[Sequence[Metrics]]
    ) -> Iterator[_Lesson]:
        """For each problem, its first good rollout, or else a reply that was given."""
        for (kind, problem), tries in zip(batch, records, strict=True):
            good = next((each for each in tries if each["lesson"]), None)
            if good:
                yield _Lesson(problem, _spans(good), "guided" if good["guided"] else "unguided")
            elif not tries and (answer := bare_answer(problem, self.context.prompter)):
                yield _Lesson(problem, answer, "answer")
            elif self.choices[kind].given_solutions and problem.solution:
                yield _Lesson(problem, None, "solution")

    def _draw_replay(self, seed: int) -> list[_Lesson]:
        """Earlier lessons, evenly over the kinds that still fail. A new lesson costs many sampled
        tokens, and a kind that gets few is overwritten by the others."""
        if not self.history:
            return []
        random, pools = Random(derive_seed(seed, "replay")), []
        for kind in self.kinds:
            pool = [*self._left_by_race.get(kind, ()), *self.earlier[kind]]
            if pool and self.curriculum.is_failing(kind):
                pools.append(random.sample(pool, len(pool)))
        count = round(self.config.replay * self.config.batch)
        return [each._replace(source="replayed") for each in take_turns(pools)[:count]]

    def _remember(self, records: Iterable[Metrics]) -> None:
        """Keep each kind's latest sampled lessons."""
        for each in records:
            if each["lesson"] and each["key"] in self.by_key:
                lesson = _Lesson(self.by_key[each["key"]], _spans(each), "replayed")
                self.earlier[each["kind"]].append(lesson)

    @cached_property
    def _left_by_race(self) -> dict[str, list[_Lesson]]:
        """For each kind, its guide's worked examples and good rollouts."""
        by_key, found = self.by_key, {}
        raced = [r for r in read_heats(self.inputs.files("heats")[-1:]) if r["key"] in by_key]
        for kind, choice in self.choices.items():
            won = (
                r for r in raced if r["kind"] == kind and r["guide"] == choice.guide != "answers"
            )
            found[kind] = [
                *(
                    _Lesson(each, None, "example")
                    for each in repeat_examples(choice, self.kinds[kind][0])
                ),
                *(
                    _Lesson(by_key[r["key"]], _spans(r), "raced")
                    for r in won
                    if is_lesson(r, choice)
                ),
            ]
        return {kind: lessons for kind, lessons in found.items() if lessons}

    def _to_sample(self, lesson: _Lesson) -> TrainingSample:
        prompter, (problem, reply, _) = self.context.prompter, lesson
        begun = prompter.begin(problem)
        if reply is None:
            return TrainingSample.of(teach_solution(problem, prompter).spans, ce=1.0)
        if isinstance(reply, str):
            pieces = [*skip_thought(begun, prompter), ("step", reply)]
            return TrainingSample.of(teach(begun, pieces, prompter).spans, ce=1.0)
        spans = [replace(span, temperature=1.0) for span in reply]
        return imitate(spans, 1.0, prompter.end_of_turn).with_prompt(begun.spans[0])


def _outcome(kind: str, tries: Sequence[Metrics]) -> tuple[str, bool, bool]:
    """A kind that learns from bare answers has no tries, and so counts as failing."""
    return kind, bool(tries) and tries[0]["lesson"], any(each["lesson"] for each in tries)


def _spans(record: Mapping[str, Any]) -> list[Span]:
    return list(map(Span.from_record, record["spans"]))


def _describe(records: Sequence[Sequence[Metrics]]) -> Metrics:
    """The figures of the problems that were sampled: `accuracy` is that of their first tries."""
    if not (sampled := [own for own in records if own]):
        return {}
    tries = [record for own in sampled for record in own]
    return {
        "accuracy": fmean(is_right(own[0]) for own in sampled),
        "solved": fmean(any(map(is_right, own)) for own in sampled),
        "guided": fmean(each["guided"] for each in tries),
        "truncated": fmean(each["truncated"] for each in tries),
    }
