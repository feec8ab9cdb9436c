"""Estimates and tests in which the problem, not the sample, is the unit."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, pvariance, stdev

import numpy as np

_Z = NormalDist().inv_cdf(0.975)


def pass_at(k: int, samples: int, correct: int) -> float:
    """The unbiased estimate of Chen et al. (2021) that one of k samples is right."""
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)


def interval(scores: Sequence[float], samples: int) -> tuple[float, float]:
    """Wilson's 95% interval for the mean of per-problem scores.

    Repeated samples of a problem are worth as many independent ones as the spread between
    problems shows. With one sample each, that is the number of problems.
    """
    mean, variance, size = fmean(scores), pvariance(scores), float(len(scores))
    if variance:
        # The spread of few problems is itself uncertain, so it is taken at its unbiased size.
        unbiased = variance * size / (size - 1)
        size *= min(max(mean * (1 - mean) / unbiased, 1), samples)
    shrink = 1 + _Z**2 / size
    centre = (mean + _Z**2 / (2 * size)) / shrink
    half = _Z * math.sqrt(mean * (1 - mean) / size + _Z**2 / (4 * size**2)) / shrink
    return min(max(centre - half, 0.0), mean), max(min(centre + half, 1.0), mean)


def paired_test(differences: Sequence[float]) -> tuple[tuple[float, float], float]:
    """The 95% interval of the mean difference, and the two-sided p-value of no difference.

    Right-or-wrong scores get McNemar's exact test and the interval of Bonett and Price (2012).
    Means over several samples get the paired t test.
    """
    from scipy import stats

    count, mean = len(differences), fmean(differences)
    if len(set(differences)) > 1 and not set(differences) <= {-1, 0, 1}:
        error, t = stdev(differences) / math.sqrt(count), stats.t(count - 1)
        return _around(mean, t.ppf(0.975) * error), float(2 * t.sf(abs(mean) / error))
    won, changed = sum(d > 0 for d in differences), sum(d != 0 for d in differences)
    centre = sum(differences) / (count + 2)
    square = (sum(d * d for d in differences) + 2) / (count + 2)
    half = _Z * math.sqrt((square - centre**2) / (count + 2))
    return _around(centre, half), float(stats.binomtest(won, changed).pvalue) if changed else 1.0


def crossed_test(runs: Sequence[Sequence[float]]) -> tuple[tuple[float, float], float]:
    """Like `paired_test`, for the values of several runs on the same problems.

    Runs and problems are both taken as drawn at random, so the variance of the mean has a part from
    each, as in a two-way analysis of variance. The degrees of freedom are Satterthwaite's.
    """
    from scipy import stats

    table = np.array(runs, dtype=float)
    (count, problems), mean = table.shape, float(table.mean())
    by_run, by_problem = table.mean(1), table.mean(0)
    if count < 2 or problems < 2 or not np.ptp(table):
        return paired_test(by_problem.tolist())
    residuals = table - by_run[:, None] - by_problem + mean
    noise = (residuals**2).sum() / ((count - 1) * (problems - 1)) / table.size
    # The spread of the problems already holds the noise that the spread of the runs also shows.
    of_problems, of_runs = max(by_problem.var(ddof=1) / problems, noise), by_run.var(ddof=1) / count
    variance = of_problems + max(of_runs - noise, 0)
    doubt = of_problems**2 / (problems - 1) + (of_runs > noise) * of_runs**2 / (count - 1)
    error, t = math.sqrt(variance), stats.t(max(variance**2 / doubt, count - 1))
    return _around(mean, t.ppf(0.975) * error), float(2 * t.sf(abs(mean) / error))


def wilcoxon(differences: Sequence[float]) -> float:
    """The two-sided p-value of the signed-rank test over benchmarks."""
    from scipy import stats

    # Rounding makes differences that are equal tie, as they should.
    changed = [rounded for difference in differences if (rounded := round(difference, 12))]
    return float(stats.wilcoxon(changed).pvalue) if len(changed) > 1 else 1.0


def _around(centre: float, half: float) -> tuple[float, float]:
    return max(float(centre - half), -1.0), min(float(centre + half), 1.0)


def auc(scores: np.ndarray, right: np.ndarray) -> float:
    """The chance that a right sample outscores a wrong one. A tie counts half."""
    from sklearn.metrics import roc_auc_score

    return float(roc_auc_score(right, scores))


def auc_within(scores: np.ndarray, right: np.ndarray, problems: np.ndarray) -> float | None:
    """The mean AUC of the problems that have right and wrong samples. Unlike AUC over all, it gives
    no credit for telling easy problems from hard ones, which helps with no choice."""
    own = (problems == problem for problem in np.unique(problems))
    found = [auc(scores[at], right[at]) for at in own if 0 < right[at].mean() < 1]
    return fmean(found) if found else None
