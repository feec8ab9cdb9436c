from random import Random

import pytest
import torch
from transformers import AutoModelForCausalLM

from stratagem.methods.plain import Plain
from stratagem.rl.collapse import find_collapse
from tests.stages.test_loop import logged, train
from tests.trainer.batches import flat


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


def test_a_collapse_is_warned_of_moves_no_weight_and_leaves_the_best_weights(tmp_path, caplog):
    def fading():
        calls = iter(range(10**6))

        def reward(problem, response):
            call = next(calls)
            return 0.0 if call >= 3 * 20 else 1 - 0.1 * (call % 3)

        return reward

    def run(name, steps):
        settings = {"batch": 5, "schedule": "constant", "warmup": 0, "checkpoint_every": 2}
        return train(tmp_path / name, Plain, steps=steps, rewards=[fading()], **settings)

    collapsed = run("long", 10)
    assert caplog.text.count("Training has collapsed") == 1
    assert "The best checkpoint is that of step 2" in caplog.text
    assert f"of step 2, are in {tmp_path / 'long' / 'best'}" in caplog.text
    assert [step["grad_norm"] > 0 for step in logged(tmp_path / "long")] == [True] * 3 + [False] * 7
    assert torch.equal(collapsed, run("three", 3))
    best = AutoModelForCausalLM.from_pretrained(tmp_path / "long" / "best")
    assert torch.equal(flat(best.parameters()), run("two", 2))
