"""RL with `staleness` above 0, on the embedded engine."""

import itertools
from functools import partial

import pytest
import torch

from stratagem.core.seeds import derive_seed
from stratagem.core.trajectory import Span
from stratagem.data.generators.arithmetic import generate
from stratagem.methods.base import Method
from stratagem.methods.plain import Plain
from stratagem.models.devices import EngineConfig
from stratagem.stages.base import StageContext
from stratagem.stages.rl_loop import RLConfig, RLLoop
from stratagem.verifiers import Grader
from tests.stages.test_loop import GUIDED, failing_at, logged, spaces
from tests.support import plain_logprobs, quick_model, tiny_prompter
from tests.trainer.batches import flat


class Uneven(Method):
    """Two spans of very different lengths."""

    async def rollout(self, problem, index, seed):
        first = await self.writer.step(self.writer.start(problem), seed, max_tokens=1 + seed % 9)
        return await self.writer.step(first, seed, prompt=" So", max_tokens=1 + seed % 4)


def loop_for(folder, method=Uneven, dtype="float32", architecture="llama", rows=5, **changes):
    settings = {"steps": 6, "batch": 2, "rollouts": 4, "lr": 0.01, "rewards": [spaces]}
    config = RLConfig(**settings | {"staleness": 1, "checkpoint_every": 3} | changes)
    prompter = tiny_prompter(max_tokens=20, instruction="", answer_cue="")
    # Fewer rows than rollouts, so that an update always finds some in flight.
    engine = EngineConfig(device="cpu", dtype=dtype, max_rows=rows)
    context = StageContext(prompter, Grader(), engine, folder, 0)
    return RLLoop(quick_model(architecture), generate(count=5), config, context, method)


def train(folder, *arguments, **changes):
    loop = loop_for(folder, *arguments, **changes)
    loop.train()
    return flat(loop.policy.optimizer.masters.values())


def sampled_spans(folder):
    records = logged(folder, "trajectories")
    return [(r["step"], span) for r in records for span in r["spans"] if "logprobs" in span]


@pytest.mark.parametrize(
    ("method", "architecture"), [(Uneven, "llama"), (GUIDED, "llama"), (Uneven, "bloom")]
)
def test_without_updates_it_writes_the_synchronous_rollouts(tmp_path, method, architecture):
    for staleness in (0, 2):
        train(tmp_path / str(staleness), method, "float32", architecture, staleness=staleness, lr=0)
    waited, ran_on = (sampled_spans(tmp_path / name) for name in "02")
    assert [(n, s["ids"], s["text"], s["finish"]) for n, s in waited] == [
        (n, s["ids"], s["text"], s["finish"]) for n, s in ran_on
    ]
    waited, ran_on = ([step["tokens"] for step in logged(tmp_path / name)] for name in "02")
    assert sum(each["sampled"] for each in waited) == sum(each["sampled"] for each in ran_on)
    assert ran_on[0]["sampled"] > waited[0]["sampled"]
    assert not any(each["discarded"] for each in ran_on)


def test_each_token_has_the_version_and_probability_of_the_weights_that_drew_it(tmp_path):
    loop, models, mixed = loop_for(tmp_path), [], 0
    for step in range(1, 7):
        models.append(quick_model())
        models[-1].load_state_dict(loop.policy.plain_model.state_dict())
        _, records = loop.step(loop.batch(step), step, 0.01)
        for record in records:
            context = []
            for span in record["spans"]:
                whole = Span(role="step", ids=span["ids"], temperature=0.8)
                for at, version in enumerate(span.get("versions", ())):
                    expected = plain_logprobs(models[version], context, whole)[at].item()
                    assert span["logprobs"][at] == pytest.approx(expected, abs=2e-4)
                context.append(Span(role="step", ids=span["ids"], finish=span.get("finish")))
                mixed += len(set(span.get("versions", ()))) > 1
    assert mixed > 3


@pytest.mark.parametrize(("staleness", "mini_batch"), [(1, None), (3, None), (1, 1)])
def test_no_token_is_older_than_allowed_and_the_log_says_how_old(tmp_path, staleness, mini_batch):
    loop = loop_for(
        tmp_path, rollouts=8, staleness=staleness, mini_batch=mini_batch, importance_cap=1.01
    )
    loop.engine.decoder.max_rows = 64
    loop.train()
    updates, steps = 2 if mini_batch else 1, logged(tmp_path)
    for step in steps:
        versions = [
            v for n, s in sampled_spans(tmp_path) if n == step["step"] for v in s["versions"]
        ]
        ages = [step["step"] - 1 - version // updates for version in versions]
        assert step["staleness"] == {"mean": pytest.approx(sum(ages) / len(ages)), "max": max(ages)}
        assert (step["capped_fraction"] > 0) == (max(ages) > 0)
    assert max(step["staleness"]["max"] for step in steps) == staleness


def test_running_on_takes_fewer_passes_for_the_same_tokens(tmp_path):
    def passes(staleness):
        loop, count = loop_for(tmp_path / str(staleness), staleness=staleness, lr=0), [0]
        step = loop.engine.decoder.step

        def counted(waiting):
            count[0] += 1
            return step(waiting)

        loop.engine.decoder.step = counted
        loop.train()
        return count[0]

    assert passes(1) < 0.9 * passes(0)


@pytest.mark.parametrize(
    ("method", "dtype", "changes"),
    [
        (Uneven, "float32", {"kl": 0.1, "resample": 1}),
        (Uneven, "bfloat16", {"lora": {"rank": 2}, "staleness": 2}),
        (GUIDED, "float32", {"loss": "cispo", "mini_batch": 1}),
        (Uneven, "float32", {"steps": None, "tokens": 360}),
    ],
)
def test_a_seeded_run_repeats_and_resumes_exactly(tmp_path, method, dtype, changes):
    run = partial(train, method=method, dtype=dtype, **changes)
    whole = run(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "cut", rewards=[failing_at(5)])
    assert '"versions"' in next(tmp_path.glob("cut/checkpoints/*3/state.json")).read_text()
    assert torch.equal(run(tmp_path / "cut"), whole)
    for journal in ("metrics", "trajectories"):
        assert logged(tmp_path / "cut", journal) == logged(tmp_path / "whole", journal)


def test_a_token_budget_buys_the_same_steps(tmp_path):
    for staleness in (0, 1):
        train(tmp_path / str(staleness), staleness=staleness, steps=None, tokens=360, lr=0)
    assert len(logged(tmp_path / "0")) == len(logged(tmp_path / "1")) > 4


def test_tokens_for_a_request_that_the_method_does_not_repeat_are_counted(tmp_path):
    class Changing(Plain):
        steps = itertools.count()

        def refresh(self):
            self.salt = next(self.steps)

        async def rollout(self, problem, index, seed):
            return await super().rollout(problem, index, derive_seed(seed, self.salt))

    train(tmp_path, Changing)
    tokens = [step["tokens"] for step in logged(tmp_path)]
    used = sum(len(span["ids"]) for _, span in sampled_spans(tmp_path))
    assert 0 < sum(t["discarded"] for t in tokens) == sum(t["sampled"] for t in tokens) - used


def test_a_rollout_is_graded_once(tmp_path, monkeypatch):
    loop, graded = loop_for(tmp_path), []
    submit = Grader.submit
    monkeypatch.setattr(Grader, "submit", lambda *a, **k: graded.append(1) or submit(*a, **k))
    loop.train()
    assert len(graded) == 6 * 2 * 4


def test_the_policy_learns_what_is_rewarded(tmp_path):
    train(tmp_path, rows=20, steps=12, rollouts=16, lr=0.02, checkpoint_every=99)
    rewards = [step["reward"] for step in logged(tmp_path)]
    assert rewards[-1] > rewards[0] + 0.3
