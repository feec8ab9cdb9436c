"""The one training loop: data order, logs, validation, checkpoints and resuming."""

import copy
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

import torch

from stratagem.core import ranks
from stratagem.core.errors import StopRun, StratagemError
from stratagem.core.files import Journal
from stratagem.core.progress import progress
from stratagem.core.sampler import TrainingEngine
from stratagem.core.training import Metrics
from stratagem.engines.embedded import EmbeddedEngine
from stratagem.engines.vllm import open_vllm
from stratagem.evaluation.selection import choose_checkpoint, count_stalled, has_fallen
from stratagem.methods.writer import Writer
from stratagem.models.loading import load_model, read_model
from stratagem.stages.base import Results, StageContext
from stratagem.stages.data_order import draw_batch
from stratagem.stages.monitors import CannotLearn, Decision, Monitor
from stratagem.stages.signals import Stop, Stopped
from stratagem.stages.trackers import Trackers
from stratagem.stages.validation import Validation
from stratagem.trainer.checkpoints import Checkpoints
from stratagem.trainer.config import PPOConfig, TrainConfig
from stratagem.trainer.lora import check_learnable
from stratagem.trainer.optimizer import learning_rate
from stratagem.trainer.policy import Policy

logger = logging.getLogger(__name__)

_JOURNALS = ("metrics", "trajectories", "validation")
_ONLY_IN_JOURNAL = ("step", "key", "scores")


def load_for_training(config: TrainConfig, context: StageContext) -> Any:
    """Load the model on the device or, to be sharded or quantized, on the CPU."""
    if ranks.size() > 1 or config.lora.quantized:
        model = read_model(context.weights, context.engine)
    else:
        dtype = None if config.lora.rank else torch.float32
        model = load_model(context.weights, context.engine, dtype)
    # RL teaches only what the model samples, and so no end of turn that it cannot write.
    if config.lora.rank and not isinstance(config, PPOConfig):
        check_learnable(model, context.prompter.end_of_turn)
    return model


class Loop(ABC):
    rollouts_an_item = 1
    validation: Validation | None = None
    monitors: Sequence[Monitor] = ()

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
        self.checkpoints = Checkpoints(context.folder / "checkpoints")
        self.journals = {name: Journal(context.folder / f"{name}.jsonl") for name in _JOURNALS}
        self.history: list[Metrics] = []
        """Each step's metrics."""
        self.validations: dict[int, Metrics] = {}
        """By step. Step 0 is the model that the stage started from."""

    @property
    def steps(self) -> int:
        """The stage's total steps, which may be an estimate."""
        return -(-self.draws // self.config.batch)

    @property
    def best_step(self) -> int | None:
        """The trained step that validated best."""
        trained = {step: each["scores"] for step, each in self.validations.items() if step}
        return list(trained)[choose_checkpoint(list(trained.values()))] if trained else None

    @property
    def has_fallen(self) -> bool:
        """Whether the last validation was clearly below the start, which ends the stage."""
        if self.config.keep != "best" or 0 not in self.validations:
            return False
        first, last = (self.validations[step]["scores"] for step in (0, max(self.validations)))
        return has_fallen(last, first)

    @property
    def has_stalled(self) -> bool:
        scores = [each["scores"] for each in self.validations.values()]
        return bool(self.config.patience and count_stalled(scores) >= self.config.patience)

    def batch(self, step: int) -> list[Any]:
        """The items of a step. The last may have fewer."""
        size = self.config.batch
        items = draw_batch(self.items, size, step, self.context.seed)
        return items[: self.draws - (step - 1) * size]

    @abstractmethod
    def step(self, batch: Sequence[Any], step: int, lr: float) -> tuple[Metrics, list[Metrics]]:
        """Train on this rank's shard of `batch`. Returns all ranks' metrics and trajectories."""

    @abstractmethod
    def note(self, metrics: Metrics) -> str:
        """A few words for the progress bar."""

    def state(self) -> dict[str, Any]:
        """What a checkpoint keeps besides the weights, as JSON values."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Load what `state` returned."""

    def results(self) -> Results:
        """The stage's results, once it has trained."""
        return {
            "steps": len(self.history),
            "trained_tokens": sum(step["tokens"]["trained"] for step in self.history),
        }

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

    def train(self) -> None:
        """Train to the last step, from the newest checkpoint if any, and save the model to keep."""
        with ExitStack() as stack:
            stack.callback(lambda: self.engine.close() if "engine" in vars(self) else None)
            self.resume()
            if not self.history:
                self._validate(0)
            trackers = Trackers(self.context.trackers, self.context.folder, len(self.history) + 1)
            stack.callback(trackers.close)
            with self.stop.listening():
                error = self._take_steps(trackers)
            if error and not (isinstance(error, StopRun) and error.finish_stage):
                raise error
            if len(self.history) not in self.validations:
                self._validate(len(self.history))
        self._save_model()

    def _take_steps(self, trackers: Trackers) -> BaseException | None:
        """Take steps until the end, a signal or an error, and then save a checkpoint."""
        saved, state, error = len(self.history), self._snapshot(), None
        with progress(self.context.folder.name, self.steps, saved) as advance:
            try:
                while len(self.history) < self.steps and not (self.has_fallen or self.has_stalled):
                    if error or self.stop.agreed():
                        break
                    metrics = self._take_step(step := len(self.history) + 1)
                    state = self._snapshot()
                    trackers.log(metrics)
                    if step == self.best_step or step % self.config.checkpoint_every == 0:
                        self._save(saved := step, state)
                    advance(self.note(metrics), self.steps)
                    error = ranks.on_rank_zero(partial(self._run_callbacks, metrics))[0]
            except Stopped as stopped:
                error = stopped.error
            except CannotLearn as failure:
                if failure.steps > len(self.history):
                    # Nothing was learned, so a mended stage starts again with all its steps.
                    ranks.on_rank_zero(lambda: self.checkpoints.keep_newest(0))
                    raise
                error = failure
        if len(self.history) > saved:
            self._save(len(self.history), state)
        if self.stop.agreed():
            logger.info("Stopped after step %d. The same command resumes.", len(self.history))
            self.stop.leave()
        return error

    def _take_step(self, step: int) -> Metrics:
        lr = learning_rate(self.config, step, self.steps)
        figures, trajectories = self.step(self.batch(step), step, lr)
        metrics = {"step": step, "lr": lr, **figures}
        history, is_last = [*self.history, metrics], step >= self.steps
        decisions = [monitor.after_step(history, is_last) for monitor in self.monitors]
        due = is_last or Decision.VALIDATE in decisions or self._is_due(step)
        if due and (found := self._validate(step)):
            metrics["validation"] = {k: v for k, v in found.items() if k not in _ONLY_IN_JOURNAL}
        self.history = history

        def write() -> None:
            self.journals["metrics"].append([metrics])
            if trajectories:
                self.journals["trajectories"].append({"step": step, **t} for t in trajectories)

        ranks.on_rank_zero(write)
        return metrics

    def _run_callbacks(self, metrics: Metrics) -> list[BaseException | None]:
        """Run the callbacks. Their errors are returned, so that every rank checkpoints first."""
        raised: list[BaseException | None] = []
        for callback in self.context.callbacks:
            try:
                callback({"stage": self.context.folder.name, **copy.deepcopy(metrics)})
            except (Exception, SystemExit) as error:
                raised.append(error)
        return [*sorted(raised, key=lambda error: isinstance(error, StopRun)), None]

    def _is_due(self, step: int) -> bool:
        if self.config.validate_every or not self.validation:
            return step % (self.config.validate_every or 1) == 0
        every = self.validation.interval(self.steps, self.config.batch * self.rollouts_an_item)
        since = step - max(self.validations, default=0)
        return since >= every and 2 * (self.steps - step) >= every

    def _validate(self, step: int) -> Metrics | None:
        if not (validation := self.validation):
            return None
        prompter = self.context.prompter
        if not step:
            prompter = prompter.but(plans=validation.start_plans)

        def get_writer() -> Writer:
            self.engine.update_weights(self.policy, self.policy.optimizer.updates)
            return Writer(self.engine, prompter, 0.0)

        def get_logprobs() -> Any:
            return self.policy.logprobs

        watched = validation.problems[: validation.watched]
        record = validation.measure(watched, get_writer, get_logprobs)
        record = {"step": step, "key": validation.key, **record}
        if validation.measures:
            self.engine.release()
        self.validations[step] = record
        ranks.on_rank_zero(lambda: self.journals["validation"].append([record]))
        return record

    def _snapshot(self) -> dict[str, Any]:
        """A deep copy of `state`, as an interrupted step may already have changed the method's."""
        return dict(json.loads(json.dumps(self.state())))

    def _save(self, step: int, state: dict[str, Any]) -> None:
        def sync_journals() -> dict[str, int]:
            for journal in self.journals.values():
                journal.sync()
            return {name: journal.size for name, journal in self.journals.items()}

        optimizer, best = self.policy.optimizer, self.best_step
        known = {"step": step, "updates": optimizer.updates, "best": best and {"step": best}}
        sizes = {"journals": ranks.on_rank_zero(sync_journals)}
        self.checkpoints.save(known | state | sizes, optimizer.tensors())

    def resume(self) -> None:
        """Load the newest checkpoint, if any, and cut the logs back to it."""
        if state := self.checkpoints.newest():
            self._load(state)
            self.restore(state)
            logger.info("Resuming %s after step %d.", self.context.folder.name, state["step"])

        def rewind() -> tuple[list[Metrics], list[Metrics]]:
            # Steps after the checkpoint are taken again, and must not be logged twice.
            for name, journal in self.journals.items():
                journal.rewind(state["journals"][name] if state else 0)
                journal.repair()
            return list(self.journals["metrics"]), list(self.journals["validation"])

        self.history, validations = ranks.on_rank_zero(rewind)
        # Scores of other problems, or from another verifier, cannot be compared with new ones.
        key = self.validation and self.validation.key
        self.validations = {each["step"]: each for each in validations if each["key"] == key}
        if len(self.history) != (state["step"] if state else 0):
            raise StratagemError(
                f"{self.journals['metrics'].path} does not match the checkpoint. Restore it from a "
                "copy, or delete the stage's folder to start it again."
            )

    def _load(self, state: dict[str, Any]) -> None:
        self.checkpoints.fill(state["step"], self.policy.optimizer.tensors())
        self.policy.optimizer.restored(state["updates"])

    def _save_model(self) -> None:
        best = self.best_step
        if self.config.keep == "best" and best and best != len(self.history):
            if not (state := self.checkpoints.state(best)):
                raise StratagemError(
                    f"The best checkpoint, of step {best}, cannot be read. Restore it from a copy, "
                    'or set keep = "last".'
                )
            self._load(state)
        if self.policy.adapter:
            self.policy.save_adapter(self.context.folder / "adapter")
        self.policy.save(self.context.folder / "model")
