"""Simulates how often noise fools the rule that chooses a stage's model.

python -m experiments.selection
"""

import numpy as np
from scipy.stats import norm

from stratagem.evaluation.selection import choose_checkpoint, has_fallen, judge

START, CHURN = 0.4, 0.6
"""The start's accuracy, and the correlation between two models' skill at one problem. With these,
two equal models disagree on 29% of problems, as granite does with itself after a short GRPO run."""


def simulate(change, problems, watched=64, checkpoints=2, runs=4000, seed=0):
    """The share of runs that hand on a trained model, and the mean number of problems answered.
    Accuracy moves evenly from the start's to that plus `change` at the last checkpoint."""
    random, kept, answered = np.random.default_rng(seed), 0, 0
    accuracies = START + change * np.arange(checkpoints + 1) / checkpoints
    # A model that is worse is so from its first checkpoint on, which is the harder case.
    accuracies[1:] = accuracies[-1] if change < 0 else accuracies[1:]
    for _ in range(runs):
        own = random.normal(size=(checkpoints + 1, problems))
        skill = CHURN**0.5 * random.normal(size=problems) + (1 - CHURN) ** 0.5 * own
        right = (skill < norm.ppf(accuracies)[:, None]).astype(float).tolist()
        start, *trained = ({"accuracy": row[:watched]} for row in right)
        fell = (at for at, each in enumerate(trained, 1) if has_fallen(each, start))
        trained = trained[: next(fell, checkpoints)]
        best = choose_checkpoint(trained)
        rest = tuple({"accuracy": right[at][watched:]} for at in (best + 1, 0))
        better, scores, _ = judge(trained[best], start, lambda rest=rest: rest)
        kept += better
        answered += (len(trained) - 1) * len(start["accuracy"]) + 2 * len(scores["accuracy"])
    return kept / runs, answered / runs


if __name__ == "__main__":
    print("| Validation problems | Checkpoints | Keeps -5 | Keeps 0 | Drops +10 | Drops +20 |")
    print("|---" * 6 + "|")
    for problems, checkpoints in [(32, 2), (64, 2), (128, 2), (240, 2), (240, 10), (1000, 10)]:
        watched = max(64, problems // 4)
        kept = [simulate(c, problems, watched, checkpoints)[0] for c in (-0.05, 0, 0.1, 0.2)]
        shares = " | ".join(f"{share:.0%}" for share in (*kept[:2], 1 - kept[2], 1 - kept[3]))
        print(f"| {problems} | {checkpoints} | {shares} |")
