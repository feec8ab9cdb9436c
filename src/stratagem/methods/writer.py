"""Builds trajectories span by span, with the same token cap and answer cue for every method."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.core.sampler import Sampler, SamplingParams
from stratagem.core.seeds import derive_seed
from stratagem.core.tools import Call, Toolbox, to_turn
from stratagem.core.trajectory import Messages, Role, Span, Trajectory, context_ids
from stratagem.methods.tool_runner import ToolRunner
from stratagem.verifiers import extract
from stratagem.verifiers.extraction.thoughts import without_thought

MOST_CALLS = 16
"""Of one turn. Further ones are not run."""


def declared_answer(trajectory: Trajectory) -> str | None:
    """The answer that a trajectory has stated as such, after which it needs no cue."""
    return extract(trajectory.problem, trajectory.reply, trajectory.cut_off, or_whole=False)


def final_answer(trajectory: Trajectory) -> str | None:
    """The answer of a finished trajectory, as it votes."""
    return extract(trajectory.problem, trajectory.reply, trajectory.cut_off)


@dataclass(frozen=True, slots=True)
class Writer:
    """Samples the spans of a trajectory. Each span derives its seed from the rollout's."""

    sampler: Sampler
    prompter: Prompter
    temperature: float
    top_p: float = 1.0

    def start(self, problem: Problem) -> Trajectory:
        return self.prompter.begin(problem)

    def room(self, trajectory: Trajectory) -> int:
        """How many more tokens of reasoning the cap and the model's context allow."""
        format = self.prompter.format
        context = self.prompter.context_length - len(context_ids(trajectory.spans))
        return min(format.max_tokens - trajectory.sampled_tokens, context)

    async def step(
        self,
        trajectory: Trajectory,
        seed: int,
        *,
        prompt: str = "",
        max_tokens: int | None = None,
        stop: Sequence[str] = (),
        action: str | None = None,
        role: Role = "step",
    ) -> Trajectory:
        """Inject `prompt` and sample what follows it. With no room left, mark the truncation."""
        opened = trajectory
        if prompt:
            opened = trajectory.extended(self.prompter.inject(prompt, "action", action))
        room = self.room(opened)
        if room <= 0:
            return replace(trajectory, truncated=True)
        cap = min(room, max_tokens or room)
        span = replace(await self._sample(opened, seed, cap, stop, role), action=action)
        # A step that ends at its own, lower cap does not truncate the rollout.
        return replace(opened.extended(span), truncated=span.finish == "length" and cap == room)

    def in_thought(self, trajectory: Trajectory) -> Trajectory:
        """Go into the model's thought: open it, or take back the mark at which a step stopped."""
        marks, (*earlier, last) = trajectory.marks, trajectory.spans
        if marks and last.finish == "stop" and not trajectory.reply and marks.close in last.text:
            thought = last.text.rpartition(marks.close)[0] + marks.close
            thought = thought.removesuffix(marks.closing.strip()).removesuffix(marks.close)
            last = self.prompter.shortened(last, thought, context_ids(earlier))
            return replace(trajectory, spans=(*earlier, last))
        return self.prompter.into_thought(trajectory)

    async def conclude(self, trajectory: Trajectory, seed: int) -> Trajectory:
        """Have a model that has only thought so far write its reply, if there is room for one."""
        if not trajectory.marks or trajectory.reply or not trajectory.response:
            return trajectory
        closed = self.prompter.past_thought(trajectory)
        if self.room(closed) <= 0:
            return replace(trajectory, truncated=True)
        return await self.step(closed, seed)

    async def finish(self, trajectory: Trajectory, seed: int) -> Trajectory:
        """Play out the episode, if there are tools. Then cue an answer, unless one is declared."""
        if tools := trajectory.problem.tools:
            trajectory = await self._play(trajectory, tools, seed)
            if not tools.is_runnable and self.find_calls(trajectory)[1]:
                return trajectory
        if not self.prompter.cue(trajectory.problem)[0] or declared_answer(trajectory) is not None:
            return trajectory
        return await self.answer(trajectory, seed)

    def find_calls(self, trajectory: Trajectory) -> tuple[str, list[Call]]:
        """The text and the tool calls of the last turn. One that has not ended has no calls."""
        if not (trajectory.problem.tools and trajectory.spans[-1].finish == "eos"):
            return trajectory.reply, []
        return self.prompter.renderer.parse_calls(
            trajectory.reply, trajectory.problem.tools.schemas
        )

    async def _play(self, trajectory: Trajectory, tools: Toolbox, seed: int) -> Trajectory:
        """The model and its tools take turns, until it replies without a call, meets a limit, or
        is told by an environment that gives the reward that the episode is done."""
        last = trajectory.spans[-1]
        # It has been finished before, and a new environment would have lost its state.
        if last.role == "answer" or trajectory.environment_reward is not None:
            return trajectory
        # A template's step may end before the turn does, and so before any call.
        if last.finish != "eos" and last.role != "execution" and not trajectory.truncated:
            trajectory = await self.step(trajectory, seed)
        if not tools.is_runnable:
            return trajectory
        runner, turns_left = ToolRunner(tools), tools.max_turns
        while (found := self.find_calls(trajectory))[1]:
            text, calls = found[0], found[1][:MOST_CALLS]
            results = [("tool", await runner.run(call)) for call in calls]
            observed = self.prompter.renderer.observe([to_turn(text, calls), *results])
            trajectory = trajectory.extended(replace(observed, reward=runner.take_turn_reward()))
            if runner.is_done and tools.episode:
                break
            if turns_left := turns_left - 1:
                trajectory = await self.step(trajectory, seed)
            else:
                trajectory = replace(trajectory, truncated=True)
        return replace(trajectory, environment_reward=await runner.reward())

    async def answer(self, trajectory: Trajectory, seed: int) -> Trajectory:
        """Have the model answer now. With cues turned off, it writes on to its own end."""
        cue, closing = self.prompter.cue(trajectory.problem)
        if not cue and trajectory.response and not trajectory.reply:
            return await self.conclude(trajectory, seed)
        if not cue:
            ended = trajectory.problem.verifier and trajectory.spans[-1].finish == "eos"
            settled = ended or declared_answer(trajectory) is not None
            return trajectory if settled else await self.step(trajectory, seed)
        closed = self.prompter.past_thought(trajectory)
        if closed.marks and closed.response and not closed.reply:
            cue = cue.lstrip("\n")
        cap, stop = self.prompter.format.answer_tokens, [closing] if closing else []
        for opening in dict.fromkeys([self.prompter.heal_token(cue), cue]):
            cued = closed.extended(self.prompter.inject(opening, "cue"))
            if len(context_ids(cued.spans)) >= self.prompter.context_length:
                return replace(trajectory, truncated=True)
            span = await self._sample(cued, seed, cap, stop, "answer")
            if (opening + span.text).startswith(cue):
                break
        return cued.extended(span)

    async def ask(
        self,
        messages: Messages,
        role: Role,
        max_tokens: int,
        seed: int = 0,
        opening: str = "",
        images: Sequence[str | bytes] = (),
    ) -> Span:
        """Sample a short reply outside any rollout, such as a judge's, prefilled with `opening`.
        The model is kept from thinking first, and the text has no thought that it still wrote."""
        prompt = self.prompter.chat(messages, images)
        aside = self.prompter.past_thought(Trajectory(Problem(id="", question=""), (prompt,)))
        if opening:
            aside = aside.extended(self.prompter.inject(opening, "cue"))
        span = await self._sample(aside, seed, max_tokens, (), role)
        return replace(span, text=without_thought(span.text))

    def at(self, temperature: float) -> "Writer":
        return replace(self, temperature=temperature)

    async def _sample(
        self, trajectory: Trajectory, seed: int, max_tokens: int, stop: Sequence[str], role: Role
    ) -> Span:
        params = SamplingParams(
            max_tokens=max_tokens,
            seed=derive_seed(seed, len(trajectory.spans)),
            temperature=self.temperature,
            top_p=self.top_p,
            stop=tuple(stop),
            role=role,
        )
        return replace(await self.sampler.sample(trajectory.spans, params), role=role)
