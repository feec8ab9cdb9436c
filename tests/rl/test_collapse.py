from itertools import count
from random import Random

import pytest
import torch

from stratagem.methods.plain import Plain
from stratagem.rl import collapse
from tests.stages.test_loop import FLAT_RATE, logged, scoring, train


def find_collapse(rewards, batch, cut_off=None):
    pairs = zip(rewards, cut_off or [0] * len(rewards), strict=True)
    return collapse.find_collapse([{"reward": r, "truncated": t} for r, t in pairs], batch)


@pytest.mark.parametrize(
    ("rewards", "collapsed"),
    [
        ([0.25, 0.05, *[0] * 5], True),
        ([0.3, 0.5, 0.6, 0.6, 0.1, 0.05, 0.1], True),
        ([5, 6, 6, -2, -2, -2], True),
        ([0.25, 0, 0], False),
        ([0.6] * 5 + [0] * 9 + [0.5], False),
        ([0] * 20, False),
        ([-3, -2, -1, -1, -1], False),
    ],
)
def test_a_collapse_is_a_lasting_fall(rewards, collapsed):
    assert bool(find_collapse(rewards, batch=8)) == collapsed


def test_one_step_is_enough_once_most_rollouts_loop():
    # Granite at a rate of 4e-4. Its budget ended here, and it then answered nothing right.
    rewards, cut_off = [0.33, 0.17, 0.62, 0.12, 0.38, 0.08, 0], [0, 0, 0, 0, 0.08, 0.33, 0.62]
    assert find_collapse(rewards, 6) is None
    assert find_collapse(rewards, 6, cut_off).now == 0
    assert find_collapse([*rewards[:-1], 0.4], 6, cut_off) is None
    assert find_collapse(rewards, 6, [0.6] * 7) is None


@pytest.mark.parametrize("chance", [0.03, 0.1, 0.3])
def test_problems_that_are_too_long_for_the_cap_are_no_collapse(chance):
    random = Random(0)
    cut_off = [sum(random.random() < chance for _ in range(6)) / 6 for _ in range(200)]
    rewards = [0.6 * (1 - share) for share in cut_off]
    assert not any(find_collapse(rewards[:end], 6, cut_off[:end]) for end in range(1, 201))


@pytest.mark.parametrize("chance", [0.05, 0.3, 0.7])
def test_the_noise_of_small_batches_is_no_collapse(chance):
    random = Random(0)
    groups = ([random.betavariate(chance, 1 - chance) for _ in range(4)] for _ in range(200))
    rewards = [sum(group) / 4 for group in groups]
    assert not any(find_collapse(rewards[:end], batch=4) for end in range(1, 201))


@pytest.mark.parametrize(("solved", "stops"), [(10, False), (1, True)])
def test_a_collapse_is_warned_of_and_validated_at_once(tmp_path, caplog, solved, stops):
    def run(name, steps, **watched):
        calls = count()

        def fading(problem, response):
            call = next(calls)
            return 0.0 if call >= 3 * 20 else 1 - 0.1 * (call % 3)

        settings = {"batch": 5, "checkpoint_every": 99, "rewards": [fading], **FLAT_RATE}
        return train(tmp_path / name, Plain, steps=steps, **settings, **watched)

    collapsed = run("long", 10, validate_every=99, **scoring(10, solved, solved))
    steps = logged(tmp_path / "long")
    validated = [step["step"] for step in steps if "validation" in step]
    assert caplog.text.count("Training has collapsed") == 1
    assert (validated, len(steps)) == (([6], 6) if stops else ([6, 10], 10))
    assert [step["grad_norm"] > 0 for step in steps] == [step["step"] <= 3 for step in steps]
    assert torch.equal(collapsed, run("three", 3))
