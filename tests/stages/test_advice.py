"""What a stage that gained nothing says of the cause."""

import pytest

from stratagem.stages.advice import explain_no_gain
from stratagem.stages.rl_loop import RLConfig

HEALTHY = {"accuracy": 0.4, "length": 80, "truncated": 0.05}


def advise(first=(), last=(), steps=40, no_signal=0.2, lead=0.0, problems=200, stopped=False):
    validations = {0: HEALTHY | dict(first), steps: HEALTHY | dict(last)}
    comparison = {"lead": lead, "stopped": stopped, "trained": {"problems": problems}}
    history = [{"no_signal": no_signal}] * steps
    return explain_no_gain(RLConfig(lr=2e-4, batch=6), history, validations, comparison)


@pytest.mark.parametrize(
    ("figures", "said"),
    [
        ({}, "Validation hardly moved. Try a higher lr than 0.0002."),
        ({"first": {"accuracy": 0.95}}, "already solved 95%"),
        ({"last": {"truncated": 0.29}}, "grew until 29% reached the cap, from 5%"),
        ({"first": {"truncated": 0.5}, "last": {"truncated": 0.5}}, "cuts off 50%"),
        ({"last": {"length": 12}}, "shrank from 80 to 12 tokens"),
        ({"no_signal": 2 / 3}, "In 67% of the groups"),
        ({"lead": -3, "steps": 5, "stopped": True}, "worse. Try a lower lr than 0.0002."),
        ({"lead": 0.5, "problems": 20}, "20 validation problems show only a large gain"),
        ({"steps": 7}, "only 7 steps of 6 problems"),
    ],
)
def test_each_cause_is_read_from_the_figures_and_no_other_is_named(figures, said):
    [sentence] = advise(**figures)
    assert said in sentence


def test_a_fall_is_named_first_and_three_causes_at_most():
    found = advise({"accuracy": 0.95}, {"truncated": 0.9}, no_signal=0.9, lead=-4, stopped=True)
    assert (len(found), found[0][:29]) == (3, "Training made the model worse")


def test_a_stage_that_never_solved_a_problem_is_not_told_to_train_longer():
    validations = {0: {"accuracy": 0.0}, 1: {"accuracy": 0.0}}
    history, comparison = [{"solved": 0.0}], {"lead": 0, "stopped": False}
    [advice] = explain_no_gain(RLConfig(), history, validations, comparison)
    assert "worked examples or a teacher" in advice
