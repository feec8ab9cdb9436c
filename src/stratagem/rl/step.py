"""One RL step: sample, reward, compute advantages, update. The objective is `trainer.losses`."""

import operator
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stratagem.core import ranks
from stratagem.core.problem import Problem
from stratagem.core.progress import Stopwatch
from stratagem.core.sampler import Engine
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import all_of, run_sync
from stratagem.core.training import Metrics, RLTrainer, TrainingSample
from stratagem.core.trajectory import Trajectory
from stratagem.methods.base import Method
from stratagem.rl.advantages import compute_span_advantages, has_nonzero_advantage
from stratagem.rl.config import RolloutConfig
from stratagem.rl.imitation import Demonstrations, imitate, teach_cue
from stratagem.rl.lookahead import Lookahead, Place, Programs
from stratagem.rl.rewards import Reward, assign_rewards
from stratagem.rl.rollouts import Group, derive_group_seeds, sample_group, sample_groups
from stratagem.verifiers import Grader


@dataclass(frozen=True, slots=True)
class Batch:
    """A step's problems, the same on every rank."""

    problems: Sequence[Problem]
    seed: tuple[int, int]
    """The stage's seed and the step's number."""
    spares: Sequence[Sequence[Problem]] = ()
    """For each round of dynamic sampling, a replacement for each problem."""
    later: Sequence["Batch"] = ()
    """In asynchronous RL, the next steps' batches, which sampling may run on into."""


@dataclass
class RLStep:
    engine: Engine
    trainer: RLTrainer
    method: Method
    grader: Grader
    rewards: dict[str, Reward]
    config: RolloutConfig
    run: Callable[[Coroutine[Any, Any, Any]], Any] = run_sync
    """Runs a coroutine. The training loop passes a runner that a signal can interrupt."""
    call: Callable[[Callable[[], None]], None] = operator.call
    """Likewise, for a plain function."""
    lookahead: Lookahead | None = None
    """In asynchronous RL, the method's sampler."""
    end_of_turn: int | None = None
    """The token that imitation teaches after an answer."""
    demonstrations: Demonstrations | None = None
    kl: float = 0.0
    """The weight of the KL term."""
    timer: Stopwatch = field(default_factory=Stopwatch)
    first_draws: list[Group] = field(default_factory=list)
    """The last step's groups before any resampling, which unbiased metrics need."""

    def __call__(self, batch: Batch, lr: Callable[[], float]) -> tuple[list[Group], Metrics]:
        """Run one step. `lr` is called after sampling, as a token budget's schedule needs that."""
        self.sync_weights()
        groups = self.collect_groups(batch)
        self.update_method(groups)
        samples = [self.to_samples(g, derive_seed(*batch.seed, at)) for at, g in enumerate(groups)]
        rate, ahead = lr(), self.lookahead
        with ahead.in_background(self._programs(batch.later)) if ahead else nullcontext():
            return groups, self.trainer.train_step(samples, rate)

    def sync_weights(self) -> None:
        with self.timer("sync"):
            self.engine.update_weights(self.trainer.weights, self.trainer.version)

    def collect_groups(self, batch: Batch) -> list[Group]:
        """Sample and reward a group for each problem. The groups of other ranks are left empty."""
        self.method.refresh()
        slots = ranks.shard(range(len(batch.problems)))
        groups = dict(
            zip(slots, self._sample_and_reward(self._sample_first_draws(batch)), strict=True)
        )
        self.first_draws = list(groups.values())
        # DAPO's dynamic sampling: a group whose advantages are all 0 gets another problem.
        for number, spares in enumerate(batch.spares, 1):
            redo = [at for at in slots if not has_nonzero_advantage(groups[at], self.config)]
            problems, seed = {at: spares[at] for at in redo}, derive_seed(*batch.seed, number)
            drawn = sample_groups(self.method, self.grader, problems, self.config.rollouts, seed)
            groups |= zip(redo, self._sample_and_reward(drawn), strict=True)
        return [groups.get(at, []) for at in range(len(batch.problems))]

    def update_method(self, groups: Sequence[Group]) -> None:
        """Let the method learn from the verdicts of all ranks, as TemplateRL's library does."""

        async def observe(group: Group) -> list[Any]:
            return await all_of(
                self.method.observe(r.trajectory, r.correct) for r in group if not r.verdict.failure
            )

        observed = self.run(all_of(map(observe, ranks.shard(groups))))
        # Observing may sample, so only now can the engine give its memory to the trainer.
        with self.timer("sync"):
            self.engine.release()
        everywhere = ranks.gather_in_order(observed)
        self.method.learn([each for group in everywhere for each in group if each is not None])

    def to_samples(self, group: Group, seed: int) -> list[TrainingSample]:
        """A sample for each rollout, except unrewarded ones and, if masked, truncated ones."""
        config, samples = self.config, []
        for rollout, advantage in zip(group, compute_span_advantages(group, config), strict=True):
            if rollout.reward is None or (config.mask_truncated and rollout.trajectory.truncated):
                continue
            spans, terms = rollout.trajectory.spans, dict[str, Any](pg=advantage, kl=self.kl)
            if config.imitation and rollout.correct:
                samples.append(imitate(spans, config.imitation, self.end_of_turn, **terms))
            elif config.cue_weight and _was_cued_at_its_end(rollout.trajectory):
                samples.append(teach_cue(spans, config.cue_weight, self.end_of_turn, **terms))
            else:
                samples.append(TrainingSample.of(spans, **terms))
        failed = any(r.reward is not None for r in group) and not any(r.correct for r in group)
        if failed and self.demonstrations and (shown := self.demonstrations.choose(group, seed)):
            samples.append(imitate(shown, config.imitation, self.end_of_turn, kl=self.kl))
        return samples

    async def _sample_first_draws(self, batch: Batch) -> list[Group]:
        own = {
            place: partial(sample_group, self.method, self.grader, problem, seeds)
            for place, problem, seeds in self._groups_of(batch)
        }
        if not self.lookahead:
            return await all_of(program() for program in own.values())
        writing = all_of(self.lookahead.write(place, program) for place, program in own.items())
        return await self.lookahead.run_with_prefetch(writing, self._programs(batch.later))

    def _programs(self, batches: Sequence[Batch]) -> Programs:
        """The coroutines that sample later steps' groups, which are graded in their own step."""

        async def write(problem: Problem, seeds: Sequence[int]) -> None:
            await all_of(self.method.group(problem, seeds))

        groups = (group for batch in batches for group in self._groups_of(batch))
        return {place: partial(write, problem, seeds) for place, problem, seeds in groups}

    def _groups_of(self, batch: Batch) -> Iterator[tuple[Place, Problem, list[int]]]:
        """This rank's groups, with their rollouts' seeds."""
        for slot in ranks.shard(range(len(batch.problems))):
            seeds = derive_group_seeds(derive_seed(*batch.seed), slot, self.config.rollouts)
            yield Place(batch.seed[1], slot), batch.problems[slot], seeds

    def _sample_and_reward(self, sampling: Coroutine[Any, Any, list[Group]]) -> list[Group]:
        with self.timer("sample"):
            groups: list[Group] = self.run(sampling)
        with self.timer("grade"):
            rollouts = [rollout for group in groups for rollout in group]
            self.call(partial(assign_rewards, rollouts, self.rewards))
        for rollout in rollouts:
            if rollout.reward and rollout.reward > 0 and rollout.trajectory.truncated:
                rollout.reward *= self.config.truncated_reward
            if rollout.reward is not None:
                rollout.reward += sum(rollout.trajectory.turn_rewards)
        return groups


def _was_cued_at_its_end(trajectory: Trajectory) -> bool:
    """Whether the model ended its turn without declaring an answer."""
    spans = trajectory.spans
    return spans[-1].role == "answer" and len(spans) > 3 and spans[-3].finish == "eos"
