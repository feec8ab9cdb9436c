import logging

import pytest

from stratagem.core.errors import StratagemError
from stratagem.evaluation.comparison import compare_results, over_seeds


def result(right, data="aime", problems=range(30), strategy="greedy", **changes):
    scores = {f"{data}{number}": float(number in right) for number in problems}
    common = {"budget": 1, "max_tokens": 100, "tokens_per_problem": 50, "problems": len(scores)}
    return {"data": data, "strategy": strategy, "scores": scores} | common | changes


def test_ten_of_thirty_against_five_is_within_the_noise():
    [row] = compare_results([result(range(5))], [result(range(10))])["benchmarks"]
    assert (row["difference"], row["p_value"]) == pytest.approx((1 / 6, 0.0625))
    assert not row["significant"]
    assert "16.7 points is within the noise of 30 problems" in row["sentence"]


def test_a_clear_difference_names_the_better_side():
    [row] = compare_results([result(range(20))], [result(range(5))])["benchmarks"]
    assert "A is better by 50.0 points" in row["sentence"]
    assert row["ci95"][0] < -0.5 < row["ci95"][1] < 0


def test_problems_are_paired_by_content_whatever_their_order_or_source(caplog):
    renamed = result(range(5), problems=reversed(range(20))) | {"data": "copy.csv"}
    with caplog.at_level(logging.WARNING):
        [row] = compare_results([result(range(5))], [renamed])["benchmarks"]
    assert (row["problems"], row["difference"], row["p_value"]) == (20, 0, 1)
    assert "only the 20" in caplog.text


@pytest.mark.parametrize(("count", "seeds", "difference"), [(1, 3, 0.2), (2, 2, 0.1)])
def test_a_single_run_meets_every_seed_of_the_other_side(count, seeds, difference):
    def arm(*rights):
        figures = {"accuracy": 0, "prompt_tokens_per_problem": 0, "truncated": 0}
        return over_seeds([[result(range(r), seed=n, **figures)] for n, r in enumerate(rights)])

    [row] = compare_results(arm(*[6] * count), arm(6, 12, 18))["benchmarks"]
    assert (row["seeds"], row["difference"]) == (seeds, pytest.approx(difference))


def test_benchmarks_are_compared_one_by_one_and_then_together():
    names = "abcdefg"
    first = [result(range(5), name) for name in names]
    second = [result(range(6 + n), name) for n, name in reversed(list(enumerate(names)))]
    comparison = compare_results(first, second)
    assert [row["data"] for row in comparison["benchmarks"]] == list(names)
    assert [row["p_value"] for row in comparison["overall"]] == pytest.approx([0.015625])


def test_like_settings_are_paired_and_do_not_count_as_benchmarks():
    both = [result(range(5)), result(range(9), strategy="sample")]
    comparison = compare_results(both, both[::-1])
    assert [row["difference"] for row in comparison["benchmarks"]] == [0, 0]
    assert comparison["overall"] == []


def test_unequal_token_caps_are_pointed_out(caplog):
    with caplog.at_level(logging.WARNING):
        compare_results([result([1])], [result([1], max_tokens=999)])
    assert "cap of 100 tokens and B of 999" in caplog.text


def test_evaluations_with_nothing_in_common_are_refused():
    with pytest.raises(StratagemError, match="share no problem: A is on aime, and B on amc"):
        compare_results([result([1])], [result([1], "amc")])
