"""The race stage: finds the guide under which the model does best on each kind of problem."""

import gc
import logging
import math
import shutil
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from stratagem.core import ranks
from stratagem.core.config import OneOrMore
from stratagem.core.files import Journal, write_text
from stratagem.core.problem import Problem
from stratagem.core.progress import progress
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.core.seeds import derive_seed, fingerprint
from stratagem.core.tasks import all_of, run_sync
from stratagem.core.wording import worded
from stratagem.methods.kinds import find_examples, find_kinds, recognize_kind, sort_into_kinds
from stratagem.methods.rollouts import roll_out
from stratagem.methods.solutions import worked_solution
from stratagem.methods.templaterl.library import STARTER
from stratagem.methods.templaterl.library_file import load_library
from stratagem.models.devices import EngineConfig
from stratagem.stages.base import (
    Artifact,
    Artifacts,
    Data,
    LoadedModel,
    Needs,
    Results,
    Source,
    Stage,
    StageContext,
)
from stratagem.stages.data_order import draw_batch
from stratagem.stages.sft import SFTStage
from stratagem.teaching.guides import (
    BUILT_IN,
    GuideChoice,
    GuideFile,
    WorkedExample,
    bare_answer,
    read_guides,
    repeat_examples,
)
from stratagem.teaching.race import (
    HEAT,
    SOLVED,
    WEAK,
    Entry,
    KindRace,
    Record,
    pick_examples,
    pick_fullest,
)
from stratagem.teaching.teacher import Question, Teacher
from stratagem.trainer.config import LoraConfig
from stratagem.verifiers.custom import verification

logger = logging.getLogger(__name__)

_ANSWERS_SHOWN = 4
_ASKED_FOR_EACH_EXAMPLE = 2
_MOST_TUNED_ON = 16
_HOPELESS = 0.05
_ALL = len(BUILT_IN)


class RaceStage(Stage):
    kind: Literal["race"] = "race"
    guides: OneOrMore[str] = BUILT_IN
    """Those that may enter: built-in ones, and `module:name` of a Guide class."""
    examples: Source = None
    """Worked examples. Without any, they are taken from the solutions in data.train."""
    teacher: str | None = None
    """A model or an endpoint that writes worked examples and solutions."""
    teacher_problems: int = Field(default=16, ge=0)
    """How many more problems it solves, in a simpler way, of each kind that stays weak."""
    shown: int = Field(default=2, ge=1)
    """Worked examples in a prompt."""
    problems: int = Field(default=36, ge=HEAT)
    """The most problems of a kind that a guide answers."""
    tokens: int | None = Field(default=None, ge=1)
    """Once every guide has run, no further heat begins after this many sampled tokens."""
    limit: int | None = Field(default=None, ge=1)
    """No heat but the first begins after this many, even if some guides have not run."""
    file: str | None = None
    """Take the guides from this file in place of a race."""

    def needs(self, made: Set[Artifact]) -> Needs:
        data = {"data": Data()}
        if self.examples is not None:
            data["examples"] = Data(self.examples, answers=False, replies=True)
        return Needs(data=data, makes={"guides"}, model=not self.file, alone=[self.teacher])

    def check(
        self, name: str, made: Set[Artifact], prompter: Prompter, engine: EngineConfig
    ) -> None:
        choices = [GuideChoice(guide=each) for each in self.guides if each != "templates"]
        for choice in read_guides(Path(self.file)).kinds.values() if self.file else choices:
            choice.make(STARTER if "library" in made else None)

    def most_tokens(self, prompt: PromptFormat, problems: Sequence[Problem]) -> int:
        rollouts = len(find_kinds(problems)) * (len(self.guides) + 1) * self.problems
        return 0 if self.file else rollouts * prompt.most_tokens

    def run(self, context: StageContext, inputs: Artifacts) -> Results:
        race = _Race(self, context, inputs)
        guides = read_guides(Path(self.file)) if self.file else race.run()
        ranks.on_rank_zero(lambda: write_text(context.folder / "guides.toml", guides.text()))
        return {
            **{key: f"{context.folder.name}/{name}" for key, name in _FILES.items()},
            "kinds": {
                name: each.model_dump(mode="json", include={"guide", "race"})
                for name, each in guides.kinds.items()
            },
            "sampled_tokens": race.tokens,
            **({"teacher_tokens": race.teacher.tokens} if race.teacher else {}),
        }


_FILES = {"guides": "guides.toml", "heats": "heats.jsonl"}


class _Race:
    """Runs all kinds' races side by side, so that each heat is one batch for the engine."""

    def __init__(self, config: RaceStage, context: StageContext, inputs: Artifacts) -> None:
        self.config, self.context, self.inputs = config, context, inputs
        self.library = load_library(inputs.library) if inputs.library.exists() else None
        self.journal, self.tokens = Journal(context.folder / _FILES["heats"]), 0
        ranks.on_rank_zero(self.journal.repair)
        self.heats = {each["heat"]: each["rollouts"] for each in self.journal}
        self.student: LoadedModel | None = None
        self.teacher = None
        if config.teacher and "teacher" in config.guides and not config.file:
            load = partial(self._load_teacher, config.teacher)
            journal = context.folder / "teacher.jsonl"
            self.teacher = Teacher(
                load, config.teacher, context.prompter.instruction, context.grader, journal
            )

    def run(self) -> GuideFile:
        given = self.inputs.problems["data"]
        problems = draw_batch(given, len(given), 1, derive_seed(self.context.seed, "race"))
        typical = find_kinds(problems)
        self.kinds = sort_into_kinds(problems, typical)
        # A kind's first problems are raced on. Its examples come from its last.
        races = [
            KindRace(name, own[: min(self.config.problems, -(-len(own) // 2))])
            for name, own in self.kinds.items()
        ]
        try:
            self._enter_first(races)
            for most in self._plan_heats(races) if len(self.config.guides) > 1 else ():
                self._heat(races, most)
                if self.config.limit and self.tokens >= self.config.limit:
                    break
        finally:
            self._unload_student()
        return GuideFile(
            kinds={race.name: self._choose(race, typical.get(race.name, ())) for race in races}
        )

    def _plan_heats(self, races: Sequence[KindRace]) -> Iterator[int]:
        """Enter each heat's guides, and yield how many of a kind may stay in after it."""
        yield _ALL
        for race in races:
            if not race.is_perfect and "none" not in race.guides:
                self._enter(race, "none")
        yield from (_ALL, _ALL)
        unsolved = [race for race in races if race.accuracy(race.leader) < SOLVED]
        self._ask_for_simpler([race for race in races if race.accuracy(race.leader) < WEAK])
        for race in unsolved:
            self._enter_cheap_guides(race)
            self._enter(race, "tuned", examples=self._gather_examples(race))
        yield _ALL
        self._enter_own_examples(unsolved)
        yield 3
        while self.tokens < (self.config.tokens or math.inf) and any(r.entries() for r in races):
            yield 2

    def _enter(self, race: KindRace, guide: str, **keys: Any) -> None:
        if guide in self.config.guides and all(keys.values()):
            race.enter(guide, GuideChoice(guide=guide, **keys))

    def _enter_first(self, races: Sequence[KindRace]) -> None:
        config, worked = self.config, {}
        if self.teacher:
            count = config.shown * _ASKED_FOR_EACH_EXAMPLE
            worked = self._ask(
                {race.name: list(map(Question, self._spare(race)[:count])) for race in races}
            )
        for race in races:
            self._enter(race, "examples", examples=self._find_examples(race, config.shown))
            self._enter(
                race, "teacher", examples=pick_fullest(worked.get(race.name, []), config.shown)
            )
            # The unguided model is the dearest to race, and a worked method may leave no need.
            unguided = [] if race.guides else ["none"]
            own = (guide for guide in config.guides if ":" in guide)
            for name in (*["templates"] * self._has_template(race), *own, *unguided):
                self._enter(race, name)
            if not race.guides:
                self._enter_cheap_guides(race)
            if not race.guides:
                race.enter("none", GuideChoice())

    def _has_template(self, race: KindRace) -> bool:
        if not self.library:
            return False
        kind = recognize_kind(race.problems[0], self.library.kinds)
        return any(each.gain(kind) or not each.gains for each in self.library.templates)

    def _enter_cheap_guides(self, race: KindRace) -> None:
        if "steps" not in race.guides and race.needs_steps:
            wording = "call-by-call" if race.problems[0].tools else "step-by-step"
            self._enter(race, "steps", instruction=worded(wording))
        if "answers" not in race.guides:
            self._enter(race, "answers", examples=self._show_answers(race))

    def _enter_own_examples(self, races: Sequence[KindRace]) -> None:
        """The model's own right rollouts. With tools, a kind that has none borrows others'."""
        races = [race for race in races if "examples" not in race.guides]
        found = {
            race.name: [each for name in ("steps", "none") for each in race.records.get(name, ())]
            for race in races
        }
        for race in races:
            examples = pick_examples(found[race.name], self.config.shown)
            if not examples and race.problems[0].tools:
                examples = pick_examples(list(chain(*found.values())), self.config.shown)
            self._enter(race, "own", examples=examples)

    def _ask_for_simpler(self, races: Sequence[KindRace]) -> None:
        """Show the teacher a mistake in each weak kind, and race its simpler method."""
        if not (self.teacher and "simpler" in self.config.guides):
            return
        count = self.config.teacher_problems
        asked = {
            race.name: [
                Question(each, race.failure()) for each in self._spare(race)[-count:] if count
            ]
            for race in races
        }
        for race, records in zip(races, self._ask(asked).values(), strict=True):
            self._enter(race, "simpler", examples=pick_fullest(records, self.config.shown))

    def _ask(self, questions: Mapping[str, Sequence[Question]]) -> dict[str, list[Record]]:
        assert self.teacher
        answers = iter(self.teacher.ask([each for own in questions.values() for each in own]))
        return {kind: [next(answers) for _ in own] for kind, own in questions.items()}

    def _spare(self, race: KindRace) -> list[Problem]:
        """The problems of a kind that are not raced on."""
        return self.kinds[race.name][len(race.problems) :]

    def _find_examples(self, race: KindRace, most: int) -> tuple[WorkedExample, ...]:
        given = self.inputs.problems.get("examples") or self._spare(race)
        shown = find_examples(race.name, race.problems, given, self.config.shown)[:most]
        return tuple(
            WorkedExample(
                question=p.statement(), solution=worked_solution(p), turns=p.solution_turns
            )
            for p in shown
        )

    def _show_answers(self, race: KindRace) -> tuple[WorkedExample, ...]:
        """Bare answers as examples, if the verifier takes them and no tool is needed."""
        problems = (self._spare(race) or race.problems)[:_ANSWERS_SHOWN]
        replies = [(each, bare_answer(each, self.context.prompter)) for each in problems]
        return tuple(
            WorkedExample(question=problem.statement(), solution=reply)
            for problem, reply in replies
            if reply and not problem.tools and self.context.grader.grade(problem, reply).correct
        )

    def _heat(self, races: Sequence[KindRace], most: int) -> None:
        """Run a heat and keep the `most` best guides. It is stored whole."""
        by_name = {race.name: race for race in races}
        if not (entries := [entry for race in races for entry in race.entries()]):
            return
        choices = [by_name[each.kind].guides[each.guide] for each in entries]
        posed = [(each.problem.key, verification(each.problem)) for each in entries]
        key = fingerprint(self.context.weights, self.context.prompter.format, choices, posed)
        if key not in self.heats:
            self.heats[key] = self._sample(entries, choices)
            ranks.on_rank_zero(
                lambda: self.journal.append([{"heat": key, "rollouts": self.heats[key]}])
            )
        for entry, record in zip(entries, self.heats[key], strict=True):
            by_name[entry.kind].records[entry.guide].append(record)
            self.tokens += record["tokens"]
        for race in races:
            race.drop_losers(most)

    def _gather_examples(self, race: KindRace) -> tuple[WorkedExample, ...]:
        """All worked solutions of a kind: the user's, and then the teacher's."""
        keys = {problem.key for problem in self._spare(race)}
        written = (
            r for r in (self.teacher.records.values() if self.teacher else ()) if r["key"] in keys
        )
        taught = pick_fullest(sorted(written, key=lambda each: each["request"]), _MOST_TUNED_ON)
        return (*self._find_examples(race, _MOST_TUNED_ON), *taught)[:_MOST_TUNED_ON]

    def _sample(self, entries: Sequence[Entry], choices: Sequence[GuideChoice]) -> list[Record]:
        pairs, records = list(enumerate(zip(entries, choices, strict=True))), dict[int, Record]()
        if tuned := {at: pair for at, pair in pairs if pair[0].guide == "tuned"}:
            self._unload_student()
            with self._tune(
                {entry.kind: (entry.problem, choice) for entry, choice in tuned.values()}
            ) as model:
                records |= zip(tuned, self._answer(model, list(tuned.values())), strict=True)
            del model
            ranks.on_rank_zero(lambda: shutil.rmtree(self.context.folder / "tuned"))
        if others := {at: pair for at, pair in pairs if at not in tuned}:
            # Other models hold reference cycles, and the student needs their memory.
            gc.collect()
            self.student = self.student or self.inputs.model.load()
            records |= zip(others, self._answer(self.student, list(others.values())), strict=True)
        return [records[at] for at in range(len(entries))]

    def _tune(self, kinds: Mapping[str, tuple[Problem, GuideChoice]]) -> LoadedModel:
        """A throwaway model, trained briefly on these kinds' examples. A small model may learn a
        method that way which it cannot follow from a prompt."""
        folder, format = self.context.folder / "tuned", self.context.prompter.format
        ranks.on_rank_zero(lambda: shutil.rmtree(folder, ignore_errors=True))
        examples = [
            each for like, choice in kinds.values() for each in repeat_examples(choice, like)
        ]
        lora = LoraConfig(rank=16)
        stage = SFTStage(
            target="solutions", batch=4, lr=4e-4, lora=lora, keep="last", checkpoint_every=10**6
        )
        engine = self.context.engine.but(sampler="embedded")
        context = replace(self.context, folder=folder, engine=engine, trackers=(), callbacks=())
        stage.run(context, replace(self.inputs, problems={"data": examples}))
        gc.collect()
        return self.inputs.model.at(folder / "model", format).load()

    def _answer(
        self, model: LoadedModel, pairs: Sequence[tuple[Entry, GuideChoice]]
    ) -> list[Record]:
        own = ranks.shard(pairs)
        model.activate()
        with progress(self.context.folder.name, len(own)) as advance:

            async def answer(entry: Entry, choice: GuideChoice) -> Record:
                guide = choice.make(self.library)
                writing = guide.rollout(model.writer(), entry.problem.blind(), 0)
                done = await roll_out(entry.problem, writing, self.context.grader)
                advance()
                said = {"reply": done.trajectory.reply, "tokens": done.trajectory.sampled_tokens}
                entered = {"key": entry.problem.key, "kind": entry.kind, "guide": entry.guide}
                return done.record() | said | entered

            records = run_sync(all_of(answer(*each) for each in own))
        # A resumed race has an empty cache here, and must compute the same.
        model.engine.release()
        return ranks.gather_in_order(records)

    def _choose(self, race: KindRace, questions: Sequence[str]) -> GuideChoice:
        winner = race.leader
        if race.records[winner] and race.accuracy(winner) < _HOPELESS:
            # With no right rollout to learn from, what was given is all that there is.
            winner = next(
                (name for name in ("tuned", "answers", "steps") if name in race.guides), winner
            )
        given = winner == "tuned" and any(each.solution for each in self.kinds[race.name])
        return race.guides[winner].but(
            given_solutions=given, race=race.scores(), questions=tuple(questions)
        )

    def _load_teacher(self, name: str) -> LoadedModel:
        self._unload_student()
        return self.inputs.model.load_helper(name, alone=True)

    def _unload_student(self) -> None:
        if self.student:
            self.student.engine.close()
        self.student = None
        gc.collect()
