from itertools import combinations
from statistics import fmean

import numpy as np
import pytest
from scipy import stats

from stratagem.evaluation.statistics import (
    auc,
    auc_within,
    crossed_test,
    interval,
    paired_test,
    pass_at,
    wilcoxon,
)


@pytest.mark.parametrize("k", [1, 2, 5])
@pytest.mark.parametrize("correct", [0, 2, 6])
def test_pass_at_k_is_the_mean_over_all_subsets(k, correct):
    samples = [True] * correct + [False] * (6 - correct)
    assert pass_at(k, 6, correct) == pytest.approx(fmean(map(any, combinations(samples, k))))


@pytest.mark.parametrize(("correct", "count"), [(0, 30), (10, 30), (30, 30), (1, 1), (81, 263)])
def test_with_one_sample_the_interval_is_wilsons(correct, count):
    expected = stats.binomtest(correct, count).proportion_ci(method="wilson")
    assert interval([1.0] * correct + [0.0] * (count - correct), 1) == pytest.approx(expected)


def test_repeating_the_same_verdicts_does_not_narrow_the_interval():
    scores = [1.0] * 10 + [0.0] * 20
    assert interval(scores, 32) == interval(scores, 1)


@pytest.mark.parametrize("samples", [1, 4, 32])
@pytest.mark.parametrize(("a", "b"), [(0.3, 0.7), (0.2, 2.0), (5, 5)])
def test_the_interval_covers_the_true_accuracy_on_thirty_problems(samples, a, b):
    random = np.random.default_rng(0)
    trials = random.binomial(samples, random.beta(a, b, (600, 30))) / samples
    intervals = [interval(scores.tolist(), samples) for scores in trials]
    assert 0.91 < fmean(low <= a / (a + b) <= high for low, high in intervals) < 0.995


def test_right_or_wrong_scores_get_mcnemars_exact_test():
    (low, high), p_value = paired_test([1.0] * 6 + [-1.0] + [0.0] * 23)
    assert p_value == pytest.approx(2 * (1 + 7) / 2**7)
    assert low < 0 < 5 / 30 < high


def test_means_of_several_samples_get_the_paired_t_test():
    differences = [0.25, 0.5, -0.25, 0.0, 0.75, 0.25]
    expected = stats.ttest_1samp(differences, 0)
    found, p_value = paired_test(differences)
    assert (*found, p_value) == pytest.approx((*expected.confidence_interval(), expected.pvalue))


@pytest.mark.parametrize("differences", [[0.0] * 30, [0.5], [0.25, 0.25]])
def test_no_spread_is_no_certainty(differences):
    (low, high), p_value = paired_test(differences)
    assert low < 0 < high
    assert p_value >= 0.5


def test_seven_benchmarks_all_won():
    assert wilcoxon([0.01 * n for n in range(1, 8)]) == pytest.approx(0.015625)
    assert wilcoxon([0.0, 0.0]) == 1


@pytest.mark.parametrize("seed_spread", [0, 0.03, 0.1])
def test_intervals_over_seeds_and_problems_cover_the_truth(seed_spread):
    random, covered, over_problems = np.random.default_rng(0), 0, 0
    for _ in range(400):
        chance = random.uniform(0.2, 0.8, 300) + random.normal(0, seed_spread, (2, 3, 1))
        first, second = (random.random(chance.shape) < chance).astype(float)
        covered += crossed_test(second - first)[1] > 0.05
        over_problems += paired_test((second - first).mean(0).tolist())[1] > 0.05
    assert covered >= 0.92 * 400
    assert over_problems < 0.85 * 400 or not seed_spread


def test_seeds_that_agree_add_nothing_to_the_interval():
    scores = [0.5, 0, 1, 0.25, 0, 0.75] * 5
    assert crossed_test([scores] * 3)[0] == pytest.approx(paired_test(scores)[0])


def test_auc_within_a_problem_gives_no_credit_for_knowing_which_problem_is_easy():
    right = np.array([1, 1, 1, 0, 1, 0, 0, 0, 0, 0])
    problems = np.array([0] * 4 + [1] * 4 + [2] * 2)
    by_ease = np.array([0.9, 0.5, 0.1])[problems]
    assert auc(by_ease, right) == pytest.approx(20 / 24)
    assert auc_within(by_ease, right, problems) == 0.5
    assert auc_within(by_ease + right / 100, right, problems) == 1
    assert auc_within(by_ease[8:], right[8:], problems[8:]) is None
