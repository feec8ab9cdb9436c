"""The one training loop: data order, logs, validation, checkpoints and resuming, for SFT and RL."""

import copy
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from statistics import fmean
from typing import Any

import torch

from stratagem.core import ranks
from stratagem.core.errors import StopRun, StratagemError
from stratagem.core.files import Journal
from stratagem.core.progress import progress
from stratagem.core.sampler import TrainingEngine
from stratagem.core.tasks import all_of, run_sync
from stratagem.core.training import Metrics
from stratagem.engines.embedded import EmbeddedEngine
from stratagem.engines.vllm import open_vllm
from stratagem.methods.base import Method
from stratagem.methods.writer import Writer
from stratagem.models.loading import load_model, read_model
from stratagem.stages.context import StageContext
from stratagem.stages.data_order import batch_for
from stratagem.stages.signals import Stop, Stopped
from stratagem.stages.trackers import Trackers
from stratagem.trainer.checkpoints import Checkpoints
from stratagem.trainer.config import TrainConfig
from stratagem.trainer.optimizer import learning_rate
from stratagem.trainer.policy import Policy

logger = logging.getLogger(__name__)


def load_for_training(config: TrainConfig, context: StageContext) -> Any:
    """Load the model on the device or, with several ranks, on the CPU for FSDP2 to shard."""
    if ranks.size() > 1:
        return read_model(context.weights, context.engine)
    return load_model(context.weights, context.engine, None if config.lora.rank else torch.float32)


class Loop(ABC):
    def __init__(
        self,
        model: Any,
        items: Sequence[Any],
        config: TrainConfig,
        context: StageContext,
        kl: bool = False,
    ) -> None:
        self.items, self.config, self.context = items, config, context
        dtype, device = context.engine.torch_dtype(), context.engine.torch_device()
        self.policy = Policy(model, context.prompter, config, dtype, device, context.seed, kl)
        self.draws = config.draws(len(items))
        self.stop = Stop()
        self.best: dict[str, Any] | None = None
        self.checkpoints = Checkpoints(context.folder / "checkpoints")
        self.journals = {
            n: Journal(context.folder / f"{n}.jsonl") for n in ("metrics", "trajectories")
        }

    @property
    def steps(self) -> int:
        """The stage's total steps, which may be an estimate."""
        return -(-self.draws // self.config.batch)

    def batch(self, step: int) -> list[Any]:
        """The items of a step. The last may have fewer."""
        size = self.config.batch
        return batch_for(self.items, size, step, self.context.seed)[
            : self.draws - (step - 1) * size
        ]

    @abstractmethod
    def step(self, batch: Sequence[Any], step: int, lr: float) -> tuple[Metrics, list[Metrics]]:
        """Train on this rank's shard of `batch`. Returns all ranks' metrics and trajectories."""

    @abstractmethod
    def note(self, metrics: Metrics) -> str:
        """A few words for the progress bar."""

    @abstractmethod
    def greedy_method(self, writer: Writer) -> Method:
        """The method that validation runs. It must not change the state of training."""

    def state(self) -> dict[str, Any]:
        """What a checkpoint keeps besides the weights, as JSON values."""
        return {}

    def snapshot(self) -> dict[str, Any]:
        """A deep copy of `state`, as an interrupted step may already have changed the method's."""
        return dict(json.loads(json.dumps(self.state())))

    def restore(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Load what `state` returned."""

    @cached_property
    def engine(self) -> TrainingEngine:
        """The inference engine. Made on first use, as SFT needs one only to validate."""
        context, policy = self.context, self.policy
        if context.engine.sampler == "embedded":
            model = policy.replica() if policy.plain_model is None else policy.plain_model
            return EmbeddedEngine(model, context.prompter, context.engine)
        engine = open_vllm(context.weights, context.prompter, context.engine)
        engine.scratch = context.folder / ".weights"
        if context.engine.vllm.weights == "adapter":
            engine.load(context.weights)
        return engine

    def train(self) -> tuple[dict[str, Any], list[Metrics]]:
        """Train to the last step, from the newest checkpoint if any, and save the model. Returns
        the stage's results, and each step's metrics."""
        folder, config = self.context.folder, self.config
        raised: list[BaseException] = []
        with ExitStack() as stack:
            stack.callback(lambda: self.engine.close() if "engine" in vars(self) else None)
            done = saved = self._resume()
            trackers = Trackers(self.context.trackers, folder, done + 1)
            stack.callback(trackers.close)
            advance = stack.enter_context(progress(folder.name, self.steps, done))
            state = self.snapshot()
            with self.stop.listening():
                try:
                    while done < self.steps and not (raised or self.stop.agreed()):
                        metrics = self._take(done + 1)
                        done, state = done + 1, self.snapshot()
                        trackers.log(metrics)
                        is_best = self.best and self.best["step"] == done
                        if is_best or done % config.checkpoint_every == 0:
                            self._save(saved := done, state)
                        advance(self.note(metrics), self.steps)
                        raised = ranks.on_rank_zero(partial(self._run_callbacks, metrics))
                except Stopped as stopped:
                    raised = [stopped.error] if stopped.error else []
                if done > saved:
                    self._save(done, state)
                if self.stop.agreed():
                    logger.info("Stopped after step %d. The same command resumes.", done)
                    self.stop.leave()
        if raised and not (isinstance(raised[0], StopRun) and raised[0].finish_stage):
            raise raised[0]
        self._save_model(done)
        steps = ranks.on_rank_zero(lambda: list(self.journals["metrics"]))
        files = ranks.on_rank_zero(lambda: sorted(p.name for p in (folder / "model").glob("*.*")))
        return {
            "model": f"{folder.name}/model",
            "model_files": files,
            **({"adapter": f"{folder.name}/adapter"} if self.policy.adapter else {}),
            **({"best": self.best} if self.best else {}),
            "steps": len(steps),
            "trained_tokens": sum(step["tokens"]["trained"] for step in steps),
        }, steps

    def _run_callbacks(self, metrics: Metrics) -> list[BaseException]:
        """Run the callbacks. Their errors are returned, so that every rank checkpoints first."""
        raised: list[BaseException] = []
        for callback in self.context.callbacks:
            try:
                callback({"stage": self.context.folder.name, **copy.deepcopy(metrics)})
            except (Exception, SystemExit) as error:
                raised.append(error)
        return sorted(raised, key=lambda error: isinstance(error, StopRun))

    def _take(self, step: int) -> Metrics:
        config, lr = self.config, learning_rate(self.config, step, self.steps)
        figures, trajectories = self.step(self.batch(step), step, lr)
        metrics = {"step": step, "lr": lr, **figures}
        if config.validate_every and (step % config.validate_every == 0 or step == self.steps):
            metrics["validation"] = score = self._validate()
            if not self.best or score["accuracy"] >= self.best["accuracy"]:
                self.best = {"step": step, **score}

        def write() -> None:
            self.journals["metrics"].append([metrics])
            if trajectories:
                self.journals["trajectories"].append(
                    {"step": step, **each} for each in trajectories
                )

        ranks.on_rank_zero(write)
        return metrics

    def _validate(self) -> Metrics:
        context = self.context
        self.engine.update_weights(self.policy, self.policy.optimizer.updates)
        method = self.greedy_method(Writer(self.engine, context.prompter, 0.0))
        own = ranks.shard(context.validation)
        written = run_sync(all_of(method.rollout(problem.blind(), 0, 0) for problem in own))
        verdicts = [
            context.grader.submit(problem, each.reply, truncated=each.cut_off)
            for problem, each in zip(own, written, strict=True)
        ]
        self.engine.release()
        right = ranks.gather_in_order([verdict.result().correct for verdict in verdicts])
        return {"accuracy": fmean(right), "problems": len(right)}

    def _save(self, step: int, state: dict[str, Any]) -> None:
        def sizes() -> dict[str, int]:
            for journal in self.journals.values():
                journal.sync()
            return {name: journal.size for name, journal in self.journals.items()}

        optimizer = self.policy.optimizer
        known = {"step": step, "updates": optimizer.updates, "best": self.best, **state}
        self.checkpoints.save(known | {"journals": ranks.on_rank_zero(sizes)}, optimizer.tensors())

    def _resume(self) -> int:
        state = self.checkpoints.newest()
        if state:
            self._load(state)
            self.best = state["best"]
            self.restore(state)
            logger.info("Resuming %s after step %d.", self.context.folder.name, state["step"])

        def rewind() -> None:
            # Steps after the checkpoint are taken again, and must not be logged twice.
            for name, journal in self.journals.items():
                journal.rewind(state["journals"][name] if state else 0)
                journal.repair()

        ranks.on_rank_zero(rewind)
        return int(state["step"]) if state else 0

    def _load(self, state: dict[str, Any]) -> None:
        self.checkpoints.fill(state["step"], self.policy.optimizer.tensors())
        self.policy.optimizer.restored(state["updates"])

    def _save_model(self, last_step: int) -> None:
        if self.config.keep == "best" and self.best and self.best["step"] != last_step:
            if not (state := self.checkpoints.state(self.best["step"])):
                raise StratagemError(
                    f"The best checkpoint, of step {self.best['step']}, cannot be read. Restore it "
                    'from a copy, or set keep = "last".'
                )
            self._load(state)
        if self.policy.adapter:
            self.policy.save_adapter(self.context.folder / "adapter")
        self.policy.save(self.context.folder / "model")
