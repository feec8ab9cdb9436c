"""The rule that chooses a stage's model, and how often noise fools it."""

from itertools import pairwise

import pytest

from experiments.selection import simulate
from stratagem.evaluation.selection import (
    choose_checkpoint,
    compute_lead,
    find_measure,
    has_fallen,
    judge,
)


def solving(count, of=20):
    return {"accuracy": [float(at < count) for at in range(of)]}


def test_a_lead_counts_only_the_problems_on_which_two_models_differ():
    first = {"accuracy": [1.0] * 7 + [0.0] * 2 + [1.0] * 50 + [None, 1.0]}
    second = {"accuracy": [0.0] * 7 + [1.0] * 2 + [1.0] * 50 + [0.0, None]}
    assert compute_lead(first, second) == -compute_lead(second, first) == pytest.approx(5 / 3)
    assert compute_lead(first, first) == 0


def test_a_lower_loss_leads_but_only_where_the_answers_are_the_same():
    lower, higher = {"loss": [1.0] * 4}, {"loss": [1.5] * 4}
    assert find_measure(solving(2, 4) | lower, solving(2, 4) | higher) == "loss"
    assert compute_lead(solving(2, 4) | lower, solving(2, 4) | higher) == 2
    assert compute_lead(solving(1, 4) | lower, solving(2, 4) | higher) == -1


@pytest.mark.parametrize(
    ("solved", "chosen"),
    [([5], 0), ([5, 12, 6], 1), ([12, 12, 12], 2), ([12, 3, 12, 3], 2), ([3, 9, 15], 2)],
)
def test_the_best_checkpoint_is_chosen_and_of_equals_the_latest(solved, chosen):
    assert choose_checkpoint(list(map(solving, solved))) == chosen


def test_checkpoints_that_each_tie_with_the_one_before_do_not_slide_down():
    """Each loses two problems and gains one."""
    steps = [{"accuracy": [float(2 * n <= at < 10 + n) for at in range(20)]} for n in range(5)]
    assert all(-1 < compute_lead(b, a) < 0 for a, b in pairwise(steps))
    assert choose_checkpoint(steps) == 2


@pytest.mark.parametrize(("solved", "fallen"), [(10, False), (4, False), (3, True)])
def test_only_a_clear_fall_stops_a_stage(solved, fallen):
    assert has_fallen(solving(solved), solving(10)) == fallen


@pytest.mark.parametrize(
    ("watched", "rest", "kept", "measured"),
    [
        (17, 0, True, 20),
        (9, 20, False, 20),
        (12, 10, True, 40),
        (12, 8, False, 40),
        (11, 14, True, 40),
        (10, 14, False, 20),
    ],
)
def test_the_other_problems_are_measured_only_in_doubt(watched, rest, kept, measured):
    better, ours, theirs = judge(
        solving(watched), solving(10), lambda: (solving(rest), solving(10))
    )
    assert (better, len(ours["accuracy"]), len(theirs["accuracy"])) == (kept, measured, measured)


@pytest.mark.parametrize(
    ("problems", "keeps_worse", "drops_better"), [(64, 0.08, 0.4), (240, 0.02, 0.17)]
)
def test_noise_seldom_keeps_a_worse_model_or_drops_a_better_one(
    problems, keeps_worse, drops_better
):
    worse, better, far_better = (simulate(c, problems, runs=400)[0] for c in (-0.05, 0.1, 0.2))
    assert worse <= keeps_worse
    assert 1 - better <= drops_better
    assert far_better >= 0.95


def test_a_tie_between_models_that_differ_is_in_doubt():
    swapped = {"accuracy": solving(10)["accuracy"][::-1]}
    better, ours, _ = judge(swapped, solving(10), lambda: (solving(20), solving(10)))
    assert (better, len(ours["accuracy"])) == (True, 40)


@pytest.mark.parametrize(("malformed", "chosen"), [(3, 1), (20, 0)])
def test_of_checkpoints_that_have_learned_the_format_the_most_accurate_is_chosen(malformed, chosen):
    early = {"well_formed": [1] * 64, "accuracy": [0] * 24 + [1] * 40}
    late = {
        "well_formed": [0] * malformed + [1] * (64 - malformed),
        "accuracy": [0] * 20 + [1] * 44,
    }
    assert choose_checkpoint([early, late]) == chosen
