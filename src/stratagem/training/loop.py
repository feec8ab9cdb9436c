"""The one RL loop. It knows no method by name."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any

from stratagem.core.files import Journal
from stratagem.core.hardware import EngineConfig
from stratagem.core.problem import Problem
from stratagem.core.progress import progress
from stratagem.core.prompts import Prompter
from stratagem.core.seeds import derive_seed
from stratagem.core.tasks import run_sync
from stratagem.grading import Grader
from stratagem.methods.base import Method
from stratagem.methods.writer import Writer
from stratagem.sampling.embedded import EmbeddedSampler
from stratagem.training.checkpoints import load_checkpoint, save_checkpoint
from stratagem.training.config import RLConfig
from stratagem.training.metrics import describe
from stratagem.training.optimizer import learning_rate
from stratagem.training.rollouts import Group, Rewards, sample_groups
from stratagem.training.update import Updater

logger = logging.getLogger(__name__)

_IDLE_STEPS_BEFORE_WARNING = 3


def batch_for(problems: Sequence[Problem], size: int, step: int, seed: int) -> list[Problem]:
    """Each epoch has a shuffle of its own. It follows from the step, so resuming needs no state."""
    first, batch = (step - 1) * size, list[Problem]()
    while len(batch) < size:
        epoch, at = divmod(first + len(batch), len(problems))
        order = list(problems)
        Random(derive_seed(seed, "epoch", epoch)).shuffle(order)
        batch += order[at : at + size - len(batch)]
    return batch


class Trainer:
    def __init__(
        self,
        model: Any,
        prompter: Prompter,
        grader: Grader,
        make_method: Callable[[Writer], Method],
        config: RLConfig,
        engine: EngineConfig,
        seed: int,
    ) -> None:
        """`model` comes in fp32, and `train` leaves it in fp32."""
        self.grader, self.config, self.seed = grader, config, seed
        self.rewards = Rewards(config, prompter)
        self.updater = Updater(model, engine.torch_dtype(), prompter, config)
        self.sampler = EmbeddedSampler(model, prompter, engine)
        self.method = make_method(Writer(self.sampler, prompter, config.temperature, config.top_p))

    def train(self, problems: Sequence[Problem], folder: Path) -> None:
        """Train to the last step, from the newest checkpoint in `folder` if there is one."""
        journals = {name: Journal(folder / f"{name}.jsonl") for name in ("metrics", "trajectories")}
        done, idle = self._resume(folder, journals), 0
        with progress(folder.name, self.config.steps, done) as advance:
            for step in range(done + 1, self.config.steps + 1):
                batch = batch_for(problems, self.config.batch, step, self.seed)
                groups, metrics = self.step(batch, step)
                journals["metrics"].append([metrics])
                journals["trajectories"].append(
                    {"step": step, **rollout.record()} for group in groups for rollout in group
                )
                if step % self.config.checkpoint_every == 0 or step == self.config.steps:
                    self._save(folder, step, journals)
                idle = idle + 1 if metrics["no_signal"] == 1 else 0
                if idle == _IDLE_STEPS_BEFORE_WARNING:
                    logger.warning(
                        "In the last %d steps all rollouts of each problem had the same reward, so "
                        "the model learned nothing. Read %s; the problems may be too hard or too "
                        "easy, or prompt.max_tokens too low.",
                        *(idle, journals["trajectories"].path),
                    )
                advance(f"reward {metrics['reward'] or 0:.2f}, length {metrics['length']:.0f}")
        self.updater.optimizer.hand_back()

    def step(self, problems: Sequence[Problem], step: int) -> tuple[list[Group], dict[str, Any]]:
        sampler, lr = self.sampler, learning_rate(self.config, step)
        counts_before, times = self._token_counts(), [time.perf_counter()]

        seed = derive_seed(self.seed, step)
        groups = run_sync(
            sample_groups(self.method, self.grader, problems, self.config.rollouts, seed)
        )
        sampler.release()
        times.append(time.perf_counter())
        rows = self.rewards.score(groups)
        times.append(time.perf_counter())
        update = self.updater.update(rows, lr)
        times.append(time.perf_counter())
        sampler.refresh()
        times.append(time.perf_counter())

        tokens = {name: count - counts_before[name] for name, count in self._token_counts().items()}
        tokens["trained"] = update.pop("trained_tokens")
        phases = zip(("sample", "grade", "update", "sync"), times, times[1:], strict=False)
        return groups, {
            "step": step,
            "lr": lr,
            **describe(groups),
            **update,
            "method": self.method.metrics(),
            "tokens": tokens,
            "seconds": {name: round(end - start, 3) for name, start, end in phases},
        }

    def _token_counts(self) -> dict[str, int]:
        return {
            "sampled": self.sampler.sampled_tokens,
            "sampler_computed": self.sampler.engine.computed_tokens,
            "trainer_computed": self.updater.scorer.computed_tokens,
        }

    def _save(self, folder: Path, step: int, journals: dict[str, Journal]) -> None:
        sizes = {name: journal.size for name, journal in journals.items()}
        state = {"step": step, "method": self.method.state(), "journals": sizes}
        save_checkpoint(folder / "checkpoints", state, self.updater.optimizer.tensors())

    def _resume(self, folder: Path, journals: dict[str, Journal]) -> int:
        state: dict[str, Any] = {"step": 0, "journals": dict.fromkeys(journals, 0)}
        if found := load_checkpoint(folder / "checkpoints"):
            state, tensors = found
            self.updater.optimizer.restore(tensors)
            self.method.restore(state["method"])
            self.sampler.refresh()
            logger.info("Resuming %s after step %d.", folder.name, state["step"])
        # Steps after the checkpoint are taken again, and must not be logged twice.
        for name, journal in journals.items():
            journal.rewind(state["journals"][name])
            journal.repair()
        return int(state["step"])
