"""What went wrong in a run, in plain words."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from stratagem.core.progress import Activity
from stratagem.evaluation.overlap import describe_overlap
from stratagem.evaluation.replies import remarks
from stratagem.report.progress import describe_activity, in_words
from stratagem.rl.collapse import find_collapse

Stage = Mapping[str, Any]

_MOSTLY_WITHOUT_SIGNAL = 0.75
_OFTEN = 0.2
_LARGEST_HEALTHY_GAP = 0.1


def findings(stages: Sequence[Stage], activity: Activity | None = None) -> list[str]:
    found = []
    if waiting := next((stage for stage in stages if not stage["done"]), None):
        where = f"{in_words(waiting['progress'])} " if "progress" in waiting else ""
        where = where or (f"{describe_activity(activity)} " if activity else "")
        found.append(
            f"This run has not finished '{waiting['name']}'. {where}If it was stopped, the "
            "command that began it resumes it."
        )
    for stage in stages:
        trained = _of_training(stage.get("metrics", ()), stage.get("imitates", False))
        messages = [*trained, *_of_results(stage.get("results", ()))]
        steps = stage.get("metrics", ())
        if steps and "reward" in steps[0] and (fall := find_collapse(steps, stage["batch"])):
            fell = f"from {fall.peak:.2f} to {fall.now:.2f}"
            messages.insert(0, f"Collapse. The reward fell {fell}. Try a lower lr.")
        found += [f"{stage['name']}: {message}" for message in messages]
    return found


def _of_training(steps: Sequence[Mapping[str, Any]], imitates: bool) -> Iterator[str]:
    def series(key: str) -> list[float]:
        return [step[key] for step in steps if step.get(key) is not None]

    # Imitation learns from a group whose rollouts are all right.
    idle = series("no_signal")
    if imitates:
        idle = [min(flat, 1 - right) for flat, right in zip(idle, series("accuracy"), strict=False)]
    if idle and fmean(idle) >= _MOSTLY_WITHOUT_SIGNAL:
        yield (
            f"Little signal. In {fmean(idle):.0%} of the groups all rewards were equal, and those "
            "teach nothing. The problems may be too hard or too easy."
        )
    best, last = _best_and_last(series("entropy"))
    if last < 0.1 * best and best - last >= 0.1:
        yield f"The rollouts' entropy fell from {best:.2f} to {last:.2f}. Try a lower lr."
    if (cut := _best_and_last(series("truncated"))[1]) >= _OFTEN:
        yield (f"Truncation. {cut:.0%} of the last rollouts hit the cap. Raise prompt.max_tokens.")
    # In asynchronous RL, older weights are meant to differ.
    gaps = (step.get("logprob_gap") or 0 for step in steps if not step.get("staleness.max"))
    if (gap := max(gaps, default=0)) > _LARGEST_HEALTHY_GAP:
        yield (
            f"The sampler may be stale. Its log-probabilities were up to {gap:.2f} a token from "
            "the trainer's, which is more than rounding explains."
        )
    if errors := series("verifier_errors"):
        yield f"The verifier failed on {sum(errors) / len(steps):.0%} of the rollouts."
    if skipped := sum(series("skipped_updates")):
        yield f"{skipped:.0f} updates were skipped, as their gradient was not finite."


def _of_results(results: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    worst = max(results, key=lambda result: result["truncated"], default=None)
    if worst and worst["truncated"] >= _OFTEN:
        yield (
            f"Truncation. {worst['truncated']:.0%} of the responses of {worst['strategy']} reached "
            f"the cap of {worst['max_tokens']} tokens, so accuracy partly measures brevity."
        )
    yield from remarks(results)
    yield from describe_overlap(results)
    if failed := sum(sum(r.get("verifier_failures", {}).values()) for r in results):
        yield f"The verifier failed on {failed} samples, which count as not correct."
    if fell := dict.fromkeys(result["strategy"] for result in results if result.get("fallbacks")):
        yield f"A plain rule stood in for some unusable verdicts or plans in {', '.join(fell)}."


def _best_and_last(values: Sequence[float]) -> tuple[float, float]:
    """The best and last moving averages, over a fifth of the steps and at least three."""
    if not values:
        return 0.0, 0.0
    width = min(max(len(values) // 5, 3), len(values))
    means = [fmean(values[at : at + width]) for at in range(len(values) - width + 1)]
    return max(means), means[-1]
