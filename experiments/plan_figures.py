"""Prints how plans vary, are followed and are scored, from the runs of strategies.toml:

python -m experiments.plan_figures
"""

import re
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from stratagem import read_samples
from stratagem.evaluation.statistics import auc, auc_within
from stratagem.methods.e2c.format import parse

Record = dict[str, Any]

_PLACES = ("first", "second", "third")
_PAIR = re.compile(r"1\. Multiply (first|second) and (second|third)\.\n(\d+) \* (\d+) =")


def samples(run: Path, strategy: str, budget: int) -> dict[str, Record]:
    stored = (
        s for s in read_samples(run / "plans") if (s.strategy, s.budget) == (strategy, budget)
    )
    return {s.record["key"]: s.record for s in stored}


def responses(sample: Record) -> list[str]:
    return ["".join(span["text"] for span in each["spans"][1:]) for each in sample["trajectories"]]


def multiplies_the_named_pair(sample: Record) -> Iterator[bool]:
    """In `any-pair` the work under a title can be checked against it."""
    factors = re.findall(r"\d+", sample["question"])
    for found in filter(None, map(_PAIR.search, dict.fromkeys(responses(sample)))):
        yield {factors[_PLACES.index(found[n])] for n in (1, 2)} == {found[3], found[4]}


def figures(run: Path) -> dict[str, float | None]:
    # Strategies share their samples, so plan-vote executes the plans that plan-score scores.
    scored, executed = samples(run, "plan-score", 8), samples(run, "plan-vote", 8)
    rows = dict.fromkeys(
        (key, response, score, f"\\boxed{{{sample['gold']}}}" in response)
        for key, sample in executed.items()
        for response, score in zip(responses(sample), scored[key]["scores"], strict=True)
    )
    problems, texts, scores, right = map(np.array, zip(*rows, strict=True))
    pairs = [each for sample in executed.values() for each in multiplies_the_named_pair(sample)]
    return {
        "distinct plans of 8": len(rows) / len(executed),
        "some plan is right": len(set(problems[right])) / len(executed),
        "adherence": fmean(parse(text).adherence for text in texts),
        "multiplies the named pair": fmean(pairs),
        "AUC": auc(scores, right),
        "AUC within a problem": auc_within(scores, right, problems),
    }


if __name__ == "__main__":
    for run in sorted(Path("runs/strategies/sft").glob("seed-*")):
        print(run.name, figures(run))
