"""The RL stage's loop. It wraps `rl.step.RLStep` in a token budget, metrics and logs."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import Any

from pydantic import Field, model_validator

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.images import keep_previews
from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.training import Metrics
from stratagem.methods.base import Method
from stratagem.methods.writer import Writer
from stratagem.rl.advantages import compute_advantages, has_nonzero_advantage
from stratagem.rl.collapse import Collapse, find_collapse
from stratagem.rl.config import RolloutConfig
from stratagem.rl.lookahead import Lookahead
from stratagem.rl.metrics import describe, summary
from stratagem.rl.rewards import load_rewards
from stratagem.rl.rollouts import Group
from stratagem.rl.samples import Demonstrate
from stratagem.rl.step import Batch, RLStep
from stratagem.stages.context import StageContext
from stratagem.stages.data_order import batch_for
from stratagem.stages.loop import Loop
from stratagem.stages.signals import Stopped
from stratagem.stages.token_budget import rate_by_share, steps_within
from stratagem.trainer.config import Normalizer, PPOConfig
from stratagem.trainer.optimizer import learning_rate
from stratagem.trainer.trainer import Trainer

logger = logging.getLogger(__name__)

MethodFactory = Callable[[Writer], Method]

_NO_SIGNAL_STEPS_BEFORE_WARNING = 3
_MOST_STEPS_WITHOUT_REWARD = 5


class RLConfig(RolloutConfig, PPOConfig):
    tokens: int | None = Field(default=None, ge=1)
    """End at the step nearest to this many sampled tokens, counting earlier RL stages, and the
    search if this stage uses the library. Steps or epochs, if stated too, may end it sooner."""
    logged_problems: int | None = Field(default=None, ge=0)
    """Of how many problems in a step the rollouts are stored; all by default."""

    def _algorithm_normalizer(self) -> Normalizer:
        return "sequence" if self.algorithm == "grpo" else "constant"

    def draws(self, available: int) -> int:
        if self.tokens and not (self.steps or self.epochs):
            # An upper bound, as every problem costs at least one token.
            return self.tokens
        return super().draws(available)

    @model_validator(mode="before")
    @classmethod
    def _default_steps(cls, values: Any) -> Any:
        unstated = isinstance(values, Mapping) and not {"steps", "epochs", "tokens"} & set(values)
        return {**values, "steps": 500} if unstated else values


class RLLoop(Loop):
    config: RLConfig

    def __init__(
        self,
        model: Any,
        problems: Sequence[Problem],
        config: RLConfig,
        context: StageContext,
        make_method: MethodFactory,
        sampled_before: int = 0,
        demonstrate: Demonstrate | None = None,
    ) -> None:
        super().__init__(model, problems, config, context, kl=bool(config.kl))
        prompter, self.make_method = context.prompter, make_method
        self.lookahead = Lookahead(self.engine) if config.staleness else None
        writer = Writer(self.lookahead or self.engine, prompter, config.temperature, config.top_p)
        self.method = make_method(writer)
        trainer = Trainer(self.policy, config, importance_sampling=context.engine.sampler == "vllm")
        rewards = load_rewards(config, prompter)
        self.rl_step = RLStep(
            *(self.engine, trainer, self.method, context.grader, rewards, config),
            run=self.stop.run,
            call=self.stop.call,
            lookahead=self.lookahead,
            end_of_turn=context.prompter.end_of_turn,
            demonstrate=demonstrate,
        )
        self._budget = config.tokens and config.tokens - sampled_before
        self._costs: list[int] = []
        self._no_signal_steps = self._unrewarded_steps = 0
        self._rewards: list[float] = []
        self._cut_off: list[float] = []
        self._before_collapse: dict[str, int] | None = None

    @property
    def steps(self) -> int:
        if not self._budget:
            return super().steps
        most = self.config.batch * self.config.rollouts * self.context.prompter.format.max_tokens
        return min(super().steps, steps_within(self._budget, self._costs, most))

    def step(self, batch: Sequence[Problem], step: int, lr: float) -> tuple[Metrics, list[Metrics]]:
        config, seed, before = self.config, self.context.seed, self._token_counts()
        turns = range((step - 1) * config.resample + 1, step * config.resample + 1)
        spares = [batch_for(self.items, config.batch, n, derive_seed(seed, "spare")) for n in turns]
        ahead = range(step + 1, min(step + config.staleness, self.steps) + 1)
        later = [Batch(self.batch(n), (seed, n)) for n in ahead]
        self.rl_step.timer.seconds.clear()
        version = self.policy.optimizer.updates
        rate = cache(lambda: self._learning_rate(step, _cost(self._spent_since(before)), lr))
        groups, update = self.rl_step(Batch(batch, (seed, step), spares, later), rate)

        tokens = self._spent_since(before)
        self._costs.append(_cost(tokens))
        tokens.pop("ahead", None)
        tokens["trained"] = update.pop("trained_tokens")
        seconds = self.rl_step.timer.seconds | {"update": update.pop("seconds")}
        figures = self._rollout_metrics(groups)
        self._require_rewards(figures, step)
        self._watch_for_collapse(figures["reward"] or 0.0, figures["truncated"] or 0.0)
        return {
            "lr": rate(),
            **figures,
            **({"staleness": self._staleness(groups, version)} if self.lookahead else {}),
            **update,
            "method": self.method.metrics(),
            "tokens": tokens,
            "seconds": {phase: round(spent, 3) for phase, spent in seconds.items()},
        }, self._records(groups)

    def note(self, metrics: Metrics) -> str:
        return f"reward {metrics['reward'] or 0:.2f}, length {metrics['length']:.0f}"

    def greedy_method(self, writer: Writer) -> Method:
        method = self.make_method(writer)
        method.restore(self.snapshot()["method"])
        return method

    def state(self) -> dict[str, Any]:
        state: dict[str, Any] = {"method": self.method.state(), "sampled": self._costs}
        state |= {"rewards": self._rewards, "cut_off": self._cut_off}
        state |= {"before_collapse": self._before_collapse}
        state["unrewarded"] = self._unrewarded_steps
        if self.lookahead:
            state["ahead"] = [each for own in ranks.gather(self.lookahead.state()) for each in own]
        return state

    def restore(self, state: dict[str, Any]) -> None:
        self.method.restore(state["method"])
        self._costs = state.get("sampled", [])
        # Checkpoints of earlier releases hold no rewards.
        self._rewards = state.get("rewards", [0.0] * state["step"])
        self._cut_off = state.get("cut_off", [])
        self._before_collapse = state.get("before_collapse")
        self._unrewarded_steps = state.get("unrewarded", 0)
        if self.lookahead:
            self.lookahead.restore(state["ahead"], ranks.shard(range(self.config.batch)))

    def train(self) -> tuple[dict[str, Any], list[Metrics]]:
        results, steps = super().train()
        if not (self._before_collapse and (fall := self._collapse())):
            return results, steps
        best, folder = self._before_collapse["step"], self.context.folder
        results["collapse"] = fall._asdict() | {"best_step": best}
        advice = "The weights that it began with are the best."
        if best and (state := self.checkpoints.state(best)):
            self._load(state)
            self.policy.save(folder / "best")
            advice = f"The best weights, of step {best}, are in {folder / 'best'}."
        logger.warning("The stage '%s' ended in a collapse. %s", folder.name, advice)
        return results, steps

    def _require_rewards(self, figures: Metrics, step: int) -> None:
        """Stop a stage whose steps keep going by without one finite reward."""
        unrewarded = figures["no_reward"] == figures["no_signal"] == 1
        self._unrewarded_steps = count = self._unrewarded_steps + 1 if unrewarded else 0
        if count < _MOST_STEPS_WITHOUT_REWARD and not count == step >= self.steps:
            return
        error = StratagemError(
            f"In {count} {'step' if count == 1 else 'steps in a row'} no rollout had a finite "
            f"reward from {', '.join(self.rl_step.rewards)}, so the model learns nothing. Have it "
            "return a number, and run the same command again."
        )
        if count < step:
            raise Stopped(error)
        # Nothing was learned, so a mended stage starts again with all its steps.
        ranks.on_rank_zero(lambda: self.checkpoints.keep_newest(0))
        raise error

    def _collapse(self) -> Collapse | None:
        return find_collapse(self._rewards, self.config.batch, self._cut_off)

    def _watch_for_collapse(self, reward: float, cut_off: float) -> None:
        """Warn as a collapse begins, and keep the best checkpoint from being pruned."""
        self._rewards.append(reward)
        self._cut_off.append(cut_off)
        if not (fall := self._collapse()):
            self._before_collapse = None
        elif not self._before_collapse:
            # A step's rollouts come from the weights of the step before.
            earlier = [step for step in self.checkpoints.steps() if step < fall.peak_step]
            best = self.best["step"] if self.best else max(earlier, default=0)
            self._before_collapse = {"step": best}
            logger.warning(
                "Training has collapsed: the reward fell from %.2f around step %d to %.2f. %s "
                "Start again with a lower lr.",
                *(fall.peak, fall.peak_step, fall.now),
                f"The best checkpoint is that of step {best}, and it is kept."
                if best
                else "No checkpoint is from before the fall.",
            )

    def _staleness(self, groups: Sequence[Group], version: int) -> Metrics:
        """The mean and the most steps since the weights that sampled the groups' tokens."""
        updates = -(-self.config.batch // (self.config.mini_batch or self.config.batch))
        own = Counter(
            -(-(version - drawn_by) // updates)
            for group in groups
            for rollout in group
            for span in rollout.trajectory.spans
            for drawn_by in span.versions
            if drawn_by is not None
        )
        ages = sum(ranks.gather(own), Counter[int]()) or Counter([0])
        return {"mean": fmean(ages, list(ages.values())), "max": max(ages)}

    def _rollout_metrics(self, groups: Sequence[Group]) -> Metrics:
        first = self.rl_step.first_draws
        pairs = zip(first, ranks.shard(groups), strict=True)
        own = [(has_nonzero_advantage(last, self.config), last is not one) for one, last in pairs]
        with_signal, resampled = map(sum, zip(*ranks.gather_in_order(own), strict=True))
        # Resampled groups are selected by their rewards, and would bias the metrics.
        figures = describe(ranks.gather_in_order([list(map(summary, group)) for group in first]))
        taught = with_signal or (self.config.imitation and figures["accuracy"])
        self._no_signal_steps = 0 if taught else self._no_signal_steps + 1
        if self._no_signal_steps == _NO_SIGNAL_STEPS_BEFORE_WARNING:
            logger.warning(
                "In the last %d steps all rollouts of each problem had the same reward, so the "
                "model learned nothing. Read %s; the problems may be too hard or too easy, or "
                "prompt.max_tokens too low.",
                *(self._no_signal_steps, self.journals["trajectories"].path),
            )
        return figures | {
            "no_signal": 1 - with_signal / len(groups),
            "resampled": resampled / len(groups),
        }

    def _records(self, groups: Sequence[Group]) -> list[Metrics]:
        def records(group: Group) -> list[Metrics]:
            previews = keep_previews(group[0].trajectory.problem.images, self.context.folder)
            pairs = zip(group, compute_advantages(group, self.config), strict=True)
            return [rollout.record() | {"advantage": value} | previews for rollout, value in pairs]

        own = list(map(records, ranks.shard(groups[: self.config.logged_problems])))
        gathered = ranks.gather_in_order(own, everywhere=False)
        return [record for group in gathered for record in group]

    def _learning_rate(self, step: int, cost: int, by_steps: float) -> float:
        """The learning rate, scheduled by tokens or by steps, whichever will run out first."""
        if not self._budget:
            return by_steps
        spent, steps = sum(self._costs), super().steps
        before, after = spent / self._budget, (spent + cost) / self._budget
        if (self.config.steps or self.config.epochs) and step / steps >= after:
            return learning_rate(self.config, step, steps)
        return rate_by_share(self.config, before, after)

    def _spent_since(self, before: Mapping[str, int]) -> dict[str, int]:
        counts = ranks.gather({name: n - before[name] for name, n in self._token_counts().items()})
        return {name: sum(each[name] for each in counts) for name in before}

    def _token_counts(self) -> dict[str, int]:
        counts = self.engine.token_counts()
        counts["trainer_computed"] = self.policy.logprob_model.computed_tokens
        if self.lookahead:
            counts |= {"ahead": self.lookahead.tokens, "discarded": self.lookahead.discarded_tokens}
        return counts


def _cost(spent: Mapping[str, int]) -> int:
    """What a step takes from a token budget. Tokens sampled ahead count in their own step."""
    return spent["sampled"] - spent.get("ahead", 0)
