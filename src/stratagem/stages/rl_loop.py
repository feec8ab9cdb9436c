"""The RL stage's loop. It wraps `rl.step.RLStep` in a token budget, metrics and logs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from statistics import fmean
from typing import Any

from pydantic import Field, model_validator

from stratagem.core import ranks
from stratagem.core.images import keep_previews
from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed
from stratagem.core.training import Metrics
from stratagem.methods.base import Method
from stratagem.methods.e2c.format import measure_plan
from stratagem.methods.e2c.rewards import PLAN_REWARDS
from stratagem.methods.writer import Writer
from stratagem.rl.advantages import compute_advantages, has_nonzero_advantage
from stratagem.rl.collapse import find_collapse
from stratagem.rl.config import RolloutConfig
from stratagem.rl.imitation import Demonstrations
from stratagem.rl.lookahead import Lookahead
from stratagem.rl.metrics import measure_rollouts, summarize
from stratagem.rl.rewards import load_rewards
from stratagem.rl.rollouts import Group
from stratagem.rl.step import Batch, RLStep
from stratagem.stages.base import Results, StageContext
from stratagem.stages.budgeted_loop import BudgetConfig, BudgetedLoop
from stratagem.stages.data_order import draw_batch
from stratagem.stages.monitors import NoReward, NoSignal, RewardCollapse
from stratagem.trainer.config import PPOConfig
from stratagem.trainer.losses import Normalizer
from stratagem.trainer.trainer import Trainer

MethodFactory = Callable[[Writer], Method]


class RLConfig(RolloutConfig, PPOConfig, BudgetConfig):
    logged_problems: int | None = Field(default=None, ge=0)
    """Of how many problems in a step the rollouts are stored; all by default."""

    def _algorithm_normalizer(self) -> Normalizer:
        return "sequence" if self.algorithm == "grpo" else "constant"

    @model_validator(mode="before")
    @classmethod
    def _default_steps(cls, values: Any) -> Any:
        unstated = isinstance(values, Mapping) and not {"steps", "epochs", "tokens"} & set(values)
        return {**values, "steps": 500} if unstated else values


class RLLoop(BudgetedLoop):
    config: RLConfig

    def __init__(
        self,
        model: Any,
        problems: Sequence[Problem],
        config: RLConfig,
        context: StageContext,
        make_method: MethodFactory,
        sampled_before: int = 0,
        demonstrations: Demonstrations | None = None,
    ) -> None:
        prompter, self.rollouts_an_item = context.prompter, config.rollouts
        super().__init__(model, problems, config, context, sampled_before, bool(config.kl))
        self.lookahead = Lookahead(self.engine) if config.staleness else None
        writer = Writer(self.lookahead or self.engine, prompter, config.temperature, config.top_p)
        self.method = make_method(writer)
        self.rl_step = RLStep(
            engine=self.engine,
            trainer=Trainer(self.policy, config, context.engine.sampler == "vllm"),
            method=self.method,
            grader=context.grader,
            rewards=load_rewards(config, prompter, PLAN_REWARDS),
            config=config,
            run=self.stop.run,
            call=self.stop.call,
            lookahead=self.lookahead,
            end_of_turn=prompter.end_of_turn,
            demonstrations=demonstrations,
            kl=config.kl,
        )
        self.monitors = [
            NoReward(list(self.rl_step.rewards)),
            NoSignal(self.journals["trajectories"].path, bool(config.imitation)),
            RewardCollapse(config.batch),
        ]

    def step(self, batch: Sequence[Problem], step: int, lr: float) -> tuple[Metrics, list[Metrics]]:
        config, seed, before = self.config, self.context.seed, self.count_tokens()
        turns = range((step - 1) * config.resample + 1, step * config.resample + 1)
        spares = [
            draw_batch(self.items, config.batch, n, derive_seed(seed, "spare")) for n in turns
        ]
        ahead = range(step + 1, min(step + config.staleness, self.steps) + 1)
        later = [Batch(self.batch(n), (seed, n)) for n in ahead]
        self.rl_step.timer.seconds.clear()
        version = self.policy.optimizer.updates
        rate = cache(lambda: self.learning_rate(step, _cost(self.spent_since(before)), lr))
        groups, update = self.rl_step(Batch(batch, (seed, step), spares, later), rate)

        tokens = self.spent_since(before)
        self.budget.costs.append(_cost(tokens))
        tokens.pop("ahead", None)
        tokens["trained"] = update.pop("trained_tokens")
        seconds = self.rl_step.timer.seconds | {"update": update.pop("seconds")}
        return {
            "lr": rate(),
            **self._rollout_metrics(groups),
            **({"staleness": self._staleness(groups, version)} if self.lookahead else {}),
            **update,
            "method": self.method.metrics(),
            "tokens": tokens,
            "seconds": {phase: round(spent, 3) for phase, spent in seconds.items()},
        }, self._records(groups)

    def note(self, metrics: Metrics) -> str:
        return f"reward {metrics['reward'] or 0:.2f}, length {metrics['length']:.0f}"

    def state(self) -> dict[str, Any]:
        ahead = ranks.gather(self.lookahead.state()) if self.lookahead else []
        spans = [span for own in ahead for span in own]
        return super().state() | {"method": self.method.state(), "ahead": spans}

    def restore(self, state: dict[str, Any]) -> None:
        self.method.restore(state["method"])
        super().restore(state)
        if self.lookahead:
            self.lookahead.restore(state["ahead"], ranks.shard(range(self.config.batch)))

    def results(self) -> Results:
        steps, fall = self.history, find_collapse(self.history, self.config.batch)
        return super().results() | {
            **self.method.finish(),
            **({"collapse": fall._asdict()} if fall else {}),
            "no_signal": fmean(step["no_signal"] for step in steps),
        }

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
        summaries = [[summarize(r, measure_plan(r.trajectory)) for r in group] for group in first]
        return measure_rollouts(ranks.gather_in_order(summaries)) | {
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

    def count_tokens(self) -> dict[str, int]:
        counts = super().count_tokens()
        if self.lookahead:
            counts |= {"ahead": self.lookahead.tokens, "discarded": self.lookahead.discarded_tokens}
        return counts


def _cost(spent: Mapping[str, int]) -> int:
    """What a step takes from a token budget. Tokens sampled ahead count in their own step."""
    return spent["sampled"] - spent.get("ahead", 0)
