"""A reward function or a method that fails costs no whole step, and is named."""

import asyncio
import contextlib
import math
import os
import re
import signal
import sys
import threading
import time
from itertools import count

import pytest
import torch

from stratagem.core.errors import StratagemError
from stratagem.methods.plain import Plain
from tests.stages.test_loop import logged, spaces, train


def from_step(step, fault):
    calls = count(1)

    def mine(problem, response):
        return fault() if next(calls) > 8 * (step - 1) else spaces(problem, response)

    return {"rewards": [mine], "checkpoint_every": 99}


def saved(folder):
    return [int(path.name[5:]) for path in sorted(folder.glob("checkpoints/step-*"))]


def swallowing():
    with contextlib.suppress(BaseException):
        time.sleep(600)
    return 0.0


HANGS = {
    "waits": lambda: time.sleep(600),
    "holds the GIL": lambda: re.match("(a+)+$", "a" * 60 + "b"),
    "async": lambda: asyncio.sleep(600),
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole"), Plain)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (lambda: 1 / 0, "raised ZeroDivisionError"),
        (lambda: sys.exit(0), "raised SystemExit"),
        (lambda: "high", "gave the score"),
        *((hang, "did not return in 0.4 s") for hang in (*HANGS.values(), swallowing)),
    ],
)
def test_the_last_whole_step_is_saved_and_the_mended_run_ends_alike(tmp_path, whole, fault, said):
    with pytest.raises(StratagemError, match=f"'mine' {said}"):
        train(tmp_path, Plain, **from_step(4, fault), reward_timeout=0.4)
    assert saved(tmp_path) == [3]
    assert torch.equal(train(tmp_path, Plain), whole)


def test_sigterm_interrupts_a_reward_that_never_returns(tmp_path):
    def hang():
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGTERM]).start()
        time.sleep(600)

    with pytest.raises(SystemExit, match="143"):
        train(tmp_path, Plain, **from_step(3, hang))
    assert saved(tmp_path) == [2]


def test_a_reward_may_use_an_alarm_of_its_own(tmp_path):
    def alarmed():
        signal.signal(signal.SIGALRM, signal.signal(signal.SIGALRM, signal.SIG_IGN))
        return 1.0

    train(tmp_path, Plain, **from_step(1, alarmed), steps=1)
    assert logged(tmp_path)[0]["reward"] == 1


@pytest.mark.parametrize(("error", "raised"), [(KeyError, KeyError), (SystemExit, StratagemError)])
def test_a_method_that_fails_is_treated_alike(tmp_path, error, raised):
    calls = count(1)

    class Failing(Plain):
        async def rollout(self, problem, index, seed):
            if next(calls) == 20:
                raise error(0)
            return await super().rollout(problem, index, seed)

    with pytest.raises(raised):
        train(tmp_path, Failing, checkpoint_every=99)
    assert saved(tmp_path) == [2]


@pytest.mark.parametrize(("steps", "said"), [(2, "In 2 steps"), (20, "In 5 steps")])
def test_a_stage_without_any_reward_is_refused_and_starts_again(tmp_path, whole, steps, said):
    with pytest.raises(StratagemError, match=f"{said} .* from mine"):
        train(
            tmp_path, Plain, **from_step(1, lambda: math.nan) | {"checkpoint_every": 1}, steps=steps
        )
    assert torch.equal(train(tmp_path, Plain), whole)


def test_rewards_that_stop_being_finite_stop_the_stage_and_keep_what_it_learned(tmp_path):
    with pytest.raises(StratagemError, match="In 5 steps"):
        train(tmp_path, Plain, **from_step(3, lambda: math.nan), steps=20)
    assert saved(tmp_path) == [6]
