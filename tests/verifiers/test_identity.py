"""What tells one user's code, and one way of verifying, from another."""

import os
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial

import pytest

from stratagem import Problem
from stratagem.core.plugins import plugin_name
from stratagem.verifiers.custom import verification, verified_alike


def longer(problem, response, than=0):
    return len(response) > than


def closure(value):
    return lambda problem, response: value


class Weighted:
    def __init__(self, weight):
        self.weight, self.lock = weight, threading.Lock()

    def score(self, problem, response):
        return self.weight


def plugins():
    return [
        longer,
        *(partial(longer, than=n) for n in (1, 2, {"a": 1}, {"a": 2})),
        *(lambda p, r: 1, lambda p, r: 2, lambda p, r: r.upper(), lambda p, r: r.lower()),
        *(closure(value) for value in (1, 1.5, [1], longer, closure(1), closure(2))),
        *(Weighted(1), Weighted(2), Weighted(3).score, Weighted(4).score),
    ]


def test_different_code_has_different_names_and_equal_code_the_same():
    names = list(map(plugin_name, plugins()))
    assert len(set(names)) == len(names)
    assert names == list(map(plugin_name, plugins()))
    assert names[0] == f"{__name__}:longer" == names[1].partition("#")[0]


def test_a_name_stays_as_the_code_keeps_count():
    seen = []
    counting = closure(seen)
    name = plugin_name(counting)
    seen.append(1)
    assert plugin_name(counting) == name


def test_a_name_is_the_same_in_every_process():
    script = (
        "from stratagem.core.plugins import plugin_name; held = {'a', 'b', 'c'}, object()\n"
        "print(plugin_name(lambda r: held and [w in {'x', 'y', 'z'} for w in r]))"
    )
    command = [sys.executable, "-c", script]
    runs = (subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": n}) for n in "12")
    assert len(set(runs)) == 1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"tolerance": 0.1}),
        ({"tolerance": 0.1}, {"tolerance": 0.2}),
        ({"answer_type": "math"}, {"answer_type": "choice"}),
        ({}, {"aliases": ("5",)}),
        ({"verifier": partial(longer, than=1)}, {"verifier": partial(longer, than=2)}),
        ({"verifier": longer, "columns": {"size": 1}}, {"columns": {"size": 2}}),
    ],
)
def test_stored_work_is_not_reused_under_other_verification(before, after):
    problem = Problem(id="", question="Which? (A) 4 (B) 5", answer="4", **before)
    assert verified_alike(verification(problem), problem)
    assert not verified_alike(verification(problem), replace(problem, **after))
