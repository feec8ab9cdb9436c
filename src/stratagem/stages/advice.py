"""Why a stage may have gained nothing, read from its own figures, and what to try."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from stratagem.core.training import Metrics
from stratagem.evaluation.selection import CLEAR_LEAD
from stratagem.trainer.config import TrainConfig

_MOST_CAUSES = 3
_FEW_STEPS = 20
_FEW_PROBLEMS = 100


def explain_no_gain(
    config: TrainConfig,
    history: Sequence[Metrics],
    validations: Mapping[int, Metrics],
    comparison: Metrics,
) -> list[str]:
    """The likeliest causes, each with its remedy."""
    if all(step.get("solved") == 0 for step in history):
        return [
            "No rollout was right, so there was nothing to learn from. Give `stratagem teach` a "
            "few worked examples or a teacher, or start from a larger model."
        ]
    first, last = validations[min(validations)], validations[max(validations)]
    causes = [*_in_replies(first, last), *_in_rollouts(history)]
    if comparison["lead"] <= -CLEAR_LEAD:
        causes.insert(0, f"Training made the model worse. Try a lower lr than {config.lr:g}.")
    if comparison["lead"] > 0 and (count := comparison["trained"]["problems"]) < _FEW_PROBLEMS:
        causes.append(f"{count} validation problems show only a large gain. Give more data.")
    if len(history) < _FEW_STEPS and not comparison["stopped"]:
        causes.append(
            f"It took only {len(history)} step{'s' * (len(history) > 1)} of {config.batch} "
            "problems, which is little to learn from. Train for longer."
        )
    return causes[:_MOST_CAUSES] or [
        f"Validation hardly moved. Try a higher lr than {config.lr:g}."
    ]


def _in_replies(first: Metrics, last: Metrics) -> Iterator[str]:
    if (first.get("accuracy") or 0) >= 0.9:
        yield f"The model already solved {first['accuracy']:.0%} of them. Train on harder problems."
    if "length" not in first:
        return
    if last["truncated"] - first["truncated"] >= 0.2:
        yield (
            f"Its replies grew until {last['truncated']:.0%} reached the cap, from "
            f"{first['truncated']:.0%}. Lower lr, or raise prompt.max_tokens if they need the room."
        )
    elif first["truncated"] >= 0.3:
        yield f"The cap cuts off {first['truncated']:.0%} of the replies. Raise prompt.max_tokens."
    elif 2 * last["length"] < first["length"]:
        yield (
            f"Its replies shrank from {first['length']:.0f} to {last['length']:.0f} tokens, so it "
            "may have learned to skip the working. Lower lr, or raise batch."
        )


def _in_rollouts(history: Sequence[Metrics]) -> Iterator[str]:
    if "no_signal" in history[0] and (flat := fmean(s["no_signal"] for s in history)) >= 0.5:
        yield (
            f"In {flat:.0%} of the groups all rollouts had the same reward, which teaches nothing. "
            "Raise rollouts, or give it worked examples with `stratagem teach`."
        )
