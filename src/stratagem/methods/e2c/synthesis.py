"""Causal data synthesis: solve, distil a plan, execute it (Explore-Execute Chain, Algorithm 2)."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field, field_validator

from stratagem.core.config import Config
from stratagem.core.errors import suggest
from stratagem.core.plan_tags import has_tags
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.core.sampler import Meter
from stratagem.core.seeds import derive_seed
from stratagem.core.trajectory import Messages
from stratagem.methods.e2c.examples import PlanExample
from stratagem.methods.e2c.format import own_reply, strip_tags
from stratagem.methods.e2c.planner import Plan, Planner
from stratagem.methods.e2c.steps import (
    has_calculation,
    numbered,
    overlap,
    parse_steps,
    without_working,
)
from stratagem.methods.plain import Plain
from stratagem.methods.solutions import add_box, worked_solution
from stratagem.methods.writer import Writer
from stratagem.verifiers import Grader, extract_answer

FROM_DATA = "data"

REASONS = {
    "no_solution": "the data has no solution",
    "wrong_solution": "the sampled solution was wrong",
    "empty_plan": "the plan had no numbered step",
    "plan_too_long": "the plan was too long",
    "plan_has_result": "the plan gave a result away",
    "truncated": "the execution reached the token cap",
    "malformed": "the execution was empty or held a tag",
    "wrong_execution": "the execution's answer was wrong",
    "verifier_failed": "the verifier failed",
    "strayed": "the execution did not follow the plan",
}

_DISTILL_PROMPTS = ("general", "medical")
# Shorter ones, such as "A", "no" and "true", are ordinary words of a plan.
_SHORTEST_TELLING_GOLD = 5
# What is left of "The total is 17." once its result is taken out.
_NO_STEP = re.compile(r"(?:\bis|=) the result\W*$")


class SynthesisConfig(Config):
    mode: Literal["causal", "summary", "plans_only"] = "causal"
    """`summary` keeps the first solution as the execution: the flawed variant, for comparison.
    `plans_only` writes no execution, for EF-SFT."""
    writer: str | None = None
    """A model or an endpoint; the run's own model by default. `data` takes each row's `plan` and
    `execution` columns."""
    solutions: Literal["auto", "data", "sampled"] = "auto"
    """What is distilled. `auto` samples a solution only where the data has none."""
    distill_prompt: str = "general"
    """`general`, `medical`, or an instruction of your own."""
    temperature: float = Field(default=0.7, ge=0)
    """For solutions, plans and executions."""
    top_p: float = Field(default=0.95, gt=0, le=1)
    """For solutions, plans and executions."""
    plan_tokens: int = Field(default=256, ge=1)
    """The cap on a plan."""
    max_steps: int | None = Field(default=None, ge=1)
    """The most steps in a plan; 5 for `plans_only`."""
    max_words: int | None = Field(default=None, ge=1)
    """The most words in a step; 14 for `plans_only`."""
    min_adherence: float = Field(default=0.9, ge=0, le=1)
    """The least overlap of step titles between plan and execution."""

    @field_validator("distill_prompt")
    @classmethod
    def _check_prompt(cls, prompt: str) -> str:
        if prompt not in _DISTILL_PROMPTS and len(prompt.split()) < 2:
            raise ValueError(
                f"no prompt '{prompt}' is shipped. {suggest(prompt, _DISTILL_PROMPTS)}"
            )
        return prompt


class _Dropped(Exception):
    pass


@dataclass(slots=True)
class Synthesis:
    """Synthesises one example. Without a writer, it checks the data's own plan and execution."""

    problem: Problem
    writer: Writer | None
    grader: Grader
    config: SynthesisConfig
    seed: int
    solution: str = ""
    plan: str = ""
    execution: str = ""
    adherence: float | None = None

    async def run(self) -> dict[str, Any]:
        """Synthesise the example. Returns its texts, and the reason if it was dropped."""
        meter = Meter(self.writer.sampler) if self.writer else None
        if self.writer and meter:
            prompter = self.writer.prompter.but(plans=False)
            self.writer = replace(self.writer, sampler=meter, prompter=prompter)
        try:
            await self._write()
            dropped = None
        except _Dropped as reason:
            dropped = str(reason)
        written = {"solution": self.solution, "plan": self.plan, "execution": self.execution}
        figures = {"adherence": self.adherence, "sampled_tokens": meter.tokens if meter else 0}
        return {"problem": self.problem.id, "dropped": dropped, **written, **figures}

    async def _write(self) -> None:
        given, mode = PlanExample.of(self.problem), self.config.mode
        self.solution = worked_solution(self.problem)
        if self.writer:
            await self._find_solution(self.writer)
            await self._distill(self.writer)
        else:
            self.plan = given.plan
        self._check_plan()
        if mode == "plans_only":
            return
        if mode == "summary":
            self.execution = self.solution
        elif self.writer:
            await self._execute(self.writer)
        else:
            self.execution = given.execution
        await self._check_execution(self.config.min_adherence if mode == "causal" else 0)

    async def _find_solution(self, writer: Writer) -> None:
        source = self.config.solutions
        if source == "sampled" or (
            source == "auto" and not self.solution and self.problem.checkable
        ):
            chain = await Plain(writer).rollout(self.problem.blind(), 0, self._seed("solution"))
            # A reply that is only a cued answer shows no work, so the thought has to.
            cued = chain.spans[-1].role == "answer"
            self.solution = strip_tags(chain.work if cued else chain.reply)
            await self._verify(strip_tags(chain.reply), chain.cut_off, "wrong_solution")
        if not self.solution:
            raise _Dropped("no_solution")

    async def _distill(self, writer: Writer) -> None:
        reply = await Planner(writer).sample_list(
            self.problem.blind(),
            self._request(writer.prompter),
            self._seed("plan"),
            self.config.plan_tokens,
            "plan",
        )
        titles = without_working(
            parse_steps(own_reply(reply)), self.problem.question, self.solution
        )
        # Small writers end most plans as the solution ends, with its answer.
        while titles[1:] and (
            gives_result(titles[-1], self.problem) or _NO_STEP.search(titles[-1])
        ):
            titles.pop()
        self.plan = numbered(titles)
        if reply.truncated or reply.cut_off:
            raise _Dropped("plan_too_long")

    async def _execute(self, writer: Writer) -> None:
        blind, seed = self.problem.blind(), self._seed("execution")
        done = await Planner(writer).execute(blind, Plan(self.plan), seed)
        self.execution = own_reply(done).strip()
        if done.truncated:
            raise _Dropped("truncated")

    def _request(self, prompter: Prompter) -> Messages:
        prompt, problem = self.config.distill_prompt, self.problem
        if prompt in _DISTILL_PROMPTS:
            return prompter.request(f"distill-{prompt}", problem, solution=self.solution)
        text = f"{prompt}\n\nProblem: {prompter.statement(problem)}\n\nSolution: {self.solution}"
        return prompter.in_chat(problem, [{"role": "user", "content": text}])

    def _check_plan(self) -> None:
        titles, config = parse_steps(self.plan), self.config
        if not titles or has_tags(self.plan):
            raise _Dropped("empty_plan")
        steps, words = (5, 14) if config.mode == "plans_only" else (len(titles), len(self.plan))
        too_wordy = max(len(title.split()) for title in titles) > (config.max_words or words)
        if too_wordy or len(titles) > (config.max_steps or steps):
            raise _Dropped("plan_too_long")
        if gives_result("\n".join(titles), self.problem):
            raise _Dropped("plan_has_result")

    async def _check_execution(self, min_adherence: float) -> None:
        if not self.execution or has_tags(self.execution):
            raise _Dropped("malformed")
        self.adherence = overlap(self.plan, self.execution)
        answer = await self._verify(self.execution, False, "wrong_execution")
        if self.adherence < min_adherence:
            raise _Dropped("strayed")
        self.execution = add_box(self.execution, answer, self.problem)

    async def _verify(self, response: str, truncated: bool, if_wrong: str) -> str | None:
        verdict = await self.grader.verdict(self.problem, response, truncated)
        if not verdict.correct:
            raise _Dropped("verifier_failed" if verdict.failure else if_wrong)
        return verdict.extracted

    def _seed(self, purpose: str) -> int:
        return derive_seed(self.seed, self.problem.key, purpose)


def gives_result(titles: str, problem: Problem) -> bool:
    """Whether the steps hold a calculation, declare an answer, or name the gold answer."""
    if has_calculation(titles) or extract_answer(titles, choices=problem.choices) is not None:
        return True
    gold = (problem.answer or "").replace(",", "")
    if re.fullmatch(r"\d+(?:\.\d+)?", gold):
        alone = re.compile(rf"(?<![\d.]){re.escape(gold)}(?!\.?\d)")
    elif len(gold) >= _SHORTEST_TELLING_GOLD:
        alone = re.compile(rf"(?<!\w){re.escape(gold)}(?!\w)")
    else:
        return False
    in_plan, in_question = (alone.search(t.replace(",", "")) for t in (titles, problem.question))
    return bool(in_plan and not in_question)
