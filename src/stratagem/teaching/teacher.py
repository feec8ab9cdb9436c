"""Asks a stronger model for solutions that a small one can follow. Each is verified and kept."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from stratagem.core.problem import Problem
from stratagem.core.seeds import fingerprint
from stratagem.core.tasks import run_sync
from stratagem.core.trajectory import Messages, Trajectory
from stratagem.core.wording import request, worded
from stratagem.core.worklog import Worklog
from stratagem.methods.rollouts import roll_out
from stratagem.methods.writer import Writer
from stratagem.verifiers import Grader

Record = dict[str, Any]


class Question(NamedTuple):
    problem: Problem
    failure: Mapping[str, Any] | None = None
    """A wrong rollout of the student's, on a problem of the same kind."""


class Teacher:
    def __init__(
        self,
        load: Callable[[], AbstractContextManager[Any]],
        name: str,
        instruction: Callable[[Problem], str],
        grader: Grader,
        journal: Path,
    ) -> None:
        """`load` gives the loaded model, and `instruction` says how the student is to answer."""
        self.load, self.name, self.instruction, self.grader = load, name, instruction, grader
        self.log = Worklog(journal)
        self.records = {each["request"]: each for each in self.log.stored()}

    @property
    def tokens(self) -> int:
        return sum(each["tokens"] for each in self.records.values())

    def ask(self, questions: Sequence[Question]) -> list[Record]:
        """A graded rollout for each question. The model is loaded only for those that are new."""
        requests = {self._key(each): each for each in questions}
        if new := [key for key in requests if key not in self.records]:
            with self.load() as model:

                async def solve(key: str) -> None:
                    problem = requests[key].problem
                    writing = self._solve(model.writer(), requests[key])
                    done = await roll_out(problem, writing, self.grader)
                    reply = {
                        "reply": done.trajectory.reply,
                        "tokens": done.trajectory.sampled_tokens,
                    }
                    self.log.add({"request": key, "key": problem.key, **done.record(), **reply})

                added = run_sync(self.log.complete("teacher", new, solve, model.concurrency))
            self.records |= {each["request"]: each for each in added}
        return [self.records[self._key(each)] for each in questions]

    async def _solve(self, writer: Writer, question: Question) -> Trajectory:
        problem, prompter = question.problem.blind(), writer.prompter
        asked = self._request(question)
        # The student is shown the reply, so a thought would only cost time.
        begun = prompter.past_thought(prompter.begin(problem, prompter.in_chat(problem, asked)))
        return await writer.finish(await writer.step(begun, 0), 0)

    def _request(self, question: Question) -> Messages:
        problem, failure = question
        *shown, asked = request(
            "teach", problem=problem.statement(), instruction=self.instruction(problem)
        )
        if not failure:
            return [*shown, asked]
        feedback = failure.get("feedback") or f"The right answer is {failure['gold'] or 'another'}."
        mistake = {key: failure[key] for key in ("question", "reply")}
        simpler = worded("teach-simpler", **mistake, feedback=feedback, request=asked["content"])
        return [*shown, {"role": "user", "content": simpler}]

    def _key(self, question: Question) -> str:
        return fingerprint(self.name, question.problem.key, self._request(question))
