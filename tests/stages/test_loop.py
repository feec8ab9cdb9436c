import asyncio
import logging
import signal
from collections import Counter
from functools import partial

import pytest
import torch
from transformers import AutoModelForCausalLM

from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal
from stratagem.data.generators.arithmetic import generate
from stratagem.methods.plain import Plain
from stratagem.methods.templaterl.actions import Action
from stratagem.methods.templaterl.library import Library
from stratagem.methods.templaterl.rollout import GuidanceConfig, TemplateRL
from stratagem.models.devices import EngineConfig
from stratagem.stages.base import StageContext
from stratagem.stages.data_order import draw_batch
from stratagem.stages.rl_loop import RLConfig, RLLoop
from stratagem.stages.validation import Validation, measure_accuracy
from stratagem.verifiers import Grader
from tests.support import quick_model, tiny_prompter
from tests.trainer.batches import flat

PROBLEMS = generate(count=5, difficulty=1)
LIBRARY = Library(
    pcc="model",
    actions={name: Action(prompt=name, max_tokens=3) for name in ("Add", "Divide")},
    templates=[{"actions": ["Add", "Divide"], "pcc": 2}, {"actions": ["Divide"], "pcc": 3}],
)
GUIDED = partial(TemplateRL, library=LIBRARY, config=GuidanceConfig())


def spaces(problem, response):
    return response.count(" ") / 6


def train(
    folder,
    method=GUIDED,
    dtype="float32",
    validation=(),
    measure=measure_accuracy,
    trackers=(),
    **changes,
):
    settings = {"steps": 5, "batch": 2, "rollouts": 4, "lr": 0.01, "rewards": [spaces]}
    config = RLConfig(**settings | {"checkpoint_every": 1, "truncated_reward": 1} | changes)
    model, prompter = quick_model(), tiny_prompter(max_tokens=6, instruction="", answer_cue="")
    engine = EngineConfig(device="cpu", dtype=dtype)
    setup = StageContext(prompter, Grader(), engine, folder, 0, trackers=trackers)
    loop = RLLoop(model, PROBLEMS, config, setup, method)
    if validation:
        measures = {"accuracy": measure}
        loop.validation = Validation(
            problems=validation, watched=len(validation), grader=setup.grader, measures=measures
        )
    loop.train()
    return flat(AutoModelForCausalLM.from_pretrained(folder / "model").parameters())


def logged(folder, name="metrics"):
    unrepeatable = ("seconds",)
    records = Journal(folder / f"{name}.jsonl")
    return [{key: v for key, v in each.items() if key not in unrepeatable} for each in records]


def failing_at(step):
    calls = Counter()

    def spaces(problem, response):
        calls["all"] += 1
        if calls["all"] > 8 * (step - 1):
            raise KeyboardInterrupt
        return response.count(" ") / 6

    return spaces


@pytest.mark.parametrize("algorithm", ["dr_grpo", "grpo", "rloo"])
def test_the_policy_learns_what_is_rewarded(tmp_path, algorithm):
    train(tmp_path, Plain, steps=12, rollouts=16, algorithm=algorithm, lr=0.02, checkpoint_every=99)
    rewards = [step["reward"] for step in logged(tmp_path)]
    assert rewards[-1] > rewards[0] + 0.3


def test_a_step_logs_what_a_user_needs_to_judge_it(tmp_path):
    train(tmp_path, steps=2)
    step = list(Journal(tmp_path / "metrics.jsonl"))[1]
    spans = [s for each in logged(tmp_path, "trajectories")[8:] for s in each["spans"]]
    assert step["length"] * 8 == sum(len(span["ids"]) for span in spans if "logprobs" in span)
    assert {name: each["rollouts"] for name, each in step["templates"].items()} == {
        "Add>Divide": 4,
        "Divide": 4,
    }
    assert step["logprob_gap"] < 1e-4
    assert min(step["entropy"], step["grad_norm"], step["truncated"], *step["tokens"].values()) > 0
    assert list(step["seconds"]) == ["sync", "sample", "grade", "update"]


@pytest.mark.parametrize(("dtype", "kl"), [("float32", 0.1), ("bfloat16", 0)])
def test_a_resumed_run_equals_one_never_interrupted(tmp_path, dtype, kl):
    settings = {"dtype": dtype, "kl": kl, "steps": 6, "checkpoint_every": 3}
    whole = train(tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "cut", **settings, rewards=[failing_at(5)])
    assert len(logged(tmp_path / "cut")) == 4
    assert torch.equal(train(tmp_path / "cut", **settings), whole)
    assert (
        logged(tmp_path / "cut", "trajectories")[-1]["spans"]
        == (logged(tmp_path / "whole", "trajectories")[-1]["spans"])
    )
    assert [s["loss"] for s in logged(tmp_path / "cut")] == [
        s["loss"] for s in logged(tmp_path / "whole")
    ]


@pytest.mark.parametrize("damage", [lambda b: b[:100], lambda b: b[:-9] + b"x" + b[-8:]])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, caplog, damage):
    whole = train(tmp_path)
    older, newest = sorted((tmp_path / "checkpoints").iterdir())
    tensors = newest / "tensors.safetensors"
    tensors.write_bytes(damage(tensors.read_bytes()))
    with caplog.at_level(logging.WARNING):
        assert torch.equal(train(tmp_path), whole)
    assert "cannot be read" in caplog.text
    for checkpoint in (older, newest):
        (checkpoint / "state.json").write_text("{")
    with pytest.raises(StratagemError, match="No checkpoint"):
        train(tmp_path)


def test_steps_without_signal_are_counted_and_warned_of(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        weights = train(tmp_path, rewards=[lambda problem, response: 0.35], steps=3)
    assert torch.equal(weights, flat(quick_model().parameters()))
    assert [(s["no_signal"], s["tokens"]["trainer_computed"]) for s in logged(tmp_path)] == [
        (1, 0)
    ] * 3
    assert "learned nothing" in caplog.text


def test_each_epoch_holds_every_problem_once_in_a_new_order():
    order = [p.id for step in range(1, 6) for p in draw_batch(PROBLEMS, 2, step, seed=0)]
    assert sorted(order[:5]) == sorted(order[5:]) == [problem.id for problem in PROBLEMS]
    assert order[:5] != order[5:]


def test_seeds_differ_by_problem_rollout_and_training_step(tmp_path):
    seeds = []

    class Noting(Plain):
        async def rollout(self, problem, index, seed):
            seeds.append(seed)
            return await super().rollout(problem, index, seed)

    train(tmp_path, Noting, steps=3)
    assert len(set(seeds)) == len(seeds) == 3 * 2 * 4


def test_epochs_go_through_the_data_exactly(tmp_path):
    train(tmp_path, steps=None, epochs=1)
    met = Counter(record["problem"] for record in logged(tmp_path, "trajectories"))
    assert (len(logged(tmp_path)), met) == (3, {problem.id: 4 for problem in PROBLEMS})


def test_groups_without_signal_are_drawn_again_and_the_figures_stay_those_of_the_first(tmp_path):
    def only_one(problem, response):
        return len(response) * (problem is PROBLEMS[0])

    for name, rounds in (("off", 0), ("on", 6)):
        train(tmp_path / name, Plain, rewards=[only_one], resample=rounds, lr=0)
    off, on = logged(tmp_path / "off"), logged(tmp_path / "on")
    assert sum(step["no_signal"] for step in on) < sum(step["no_signal"] for step in off) / 2
    assert [step["resampled"] for step in on] == [step["no_signal"] for step in off]
    assert [step["reward"] for step in on] == [step["reward"] for step in off]
    assert on[0]["tokens"]["sampled"] > off[0]["tokens"]["sampled"]


def test_validation_changes_no_weight_and_is_logged(tmp_path):
    watched = train(tmp_path / "watched", validation=generate("validation", 3), validate_every=2)
    assert torch.equal(watched, train(tmp_path / "plain"))
    assert [s["step"] for s in logged(tmp_path / "watched") if "validation" in s] == [2, 4, 5]


def scoring(*solved):
    """Settings under which each validation in turn finds so many of 20 problems solved."""
    counts = iter(solved)

    def measure(rollouts):
        count = next(counts)
        return [float(at < count) for at in range(len(rollouts))]

    return {"validation": generate("validation", 20), "measure": measure}


FLAT_RATE = {"schedule": "constant", "warmup": 0}


def test_the_best_checkpoint_is_kept_and_handed_on(tmp_path):
    watched = scoring(2, 2, 18, 4, 6, 8, 10)
    best = train(tmp_path / "best", steps=6, validate_every=1, **watched, **FLAT_RATE)
    assert torch.equal(best, train(tmp_path / "two", steps=2, **FLAT_RATE))
    kept = sorted(int(path.name[5:]) for path in (tmp_path / "best" / "checkpoints").iterdir())
    assert kept == [2, 5, 6]


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole"), Plain)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("moment", ["sampling", "learning"])
def test_a_signal_saves_the_last_whole_step_and_leaves(tmp_path, uninterrupted, number, moment):
    calls = Counter()

    class Signalled(Plain):
        async def rollout(self, problem, index, seed):
            calls["sampling"] += 1
            if moment == "sampling" and calls[moment] == 20:
                signal.raise_signal(number)
                await asyncio.sleep(600)
            return await super().rollout(problem, index, seed)

        def learn(self, observations):
            calls["learning"] += 1
            if moment == "learning" and calls[moment] == 2:
                signal.raise_signal(number)

    before = signal.getsignal(number)
    with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit):
        train(tmp_path / "cut", Signalled, checkpoint_every=99)
    assert signal.getsignal(number) == before
    assert [path.name for path in (tmp_path / "cut" / "checkpoints").iterdir()] == ["step-00000002"]
    assert torch.equal(train(tmp_path / "cut", Plain), uninterrupted)


def test_tensorboard_gets_each_steps_figures(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train(tmp_path, steps=2, trackers=["tensorboard"])
    events = reader.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    expected = [step["rewards"]["spaces"] for step in logged(tmp_path)]
    assert [event.value for event in events.Scalars("rewards/spaces")] == pytest.approx(expected)


def test_wandb_and_trackio_get_them_too(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("TRACKIO_DIR", str(tmp_path / "trackio"))
    pytest.importorskip("wandb")
    storage = pytest.importorskip("trackio.sqlite_storage").SQLiteStorage
    monkeypatch.setenv("WANDB_PROJECT", "my-own-project")
    (tmp_path / "recipe.toml").write_text('model = "my-own-model"')
    train(tmp_path / "rl", steps=2, trackers=["wandb", "trackio"])
    assert "goes on without" not in caplog.text
    [stored] = (tmp_path / "rl" / "wandb").glob("offline-run-*/*.wandb")
    assert stored.stem == f"run-{(tmp_path / 'rl' / 'wandb-id').read_text()}"
    for text in (b"rewards/spaces", b"my-own-project", b"my-own-model"):
        assert text in stored.read_bytes()
    found = storage.get_logs("stratagem", f"{tmp_path.name}/rl")
    assert [each["reward"] for each in found] == [s["reward"] for s in logged(tmp_path / "rl")]


def test_each_span_knows_the_version_of_the_weights_that_sampled_it(tmp_path):
    versions = []

    class Noting(Plain):
        async def observe(self, trajectory, correct):
            versions.append([span.policy_version for span in trajectory.spans])

    train(tmp_path, Noting, steps=3, mini_batch=1)
    assert versions == [[None, version] for version in (0, 2, 4) for _ in range(8)]
