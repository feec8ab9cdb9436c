"""Whether a response has a plan, and keeps to it."""

import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from stratagem.core.plan_tags import has_tags
from stratagem.core.trajectory import Trajectory
from stratagem.methods.e2c.format import Sections, sections
from stratagem.strategies import Attempt
from stratagem.strategies.judging import ask

_RATING = re.compile(r"(?<![\d.])(0?\.5|[01](?:\.0)?)(?![\d/]|\.\d)")


async def plan_figures(
    trajectory: Trajectory, expected: bool, rater: Attempt | None
) -> dict[str, Any] | None:
    """A response's plan metrics; None if it has no plan and none was `expected`."""
    if not (expected or has_tags(trajectory.response)):
        return None
    found = sections(trajectory)
    figures = {"text": found.plan, "well_formed": found.well_formed, "adherence": found.adherence}
    return figures | ({"judged": await _rating(found, rater)} if rater else {})


async def _rating(found: Sections, rater: Attempt) -> float | None:
    if not (found.plan and found.execution):
        return 0.0
    fields = {"plan": found.plan, "execution": found.execution}
    rating = _RATING.search(await ask(rater, "judge-adherence", "My rating is", **fields))
    return float(rating[1]) if rating else None


def summarize_plans(samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Mean plan metrics. If any response has a plan, those without count as ill formed."""
    plans = [sample["plan"] for sample in samples if sample["plan"]]
    if not plans:
        return {}
    summary: dict[str, Any] = {
        key: sum(plan[key] for plan in plans) / len(samples) for key in ("well_formed", "adherence")
    }
    if "judged" in plans[0]:
        ratings = [plan["judged"] for plan in plans if plan["judged"] is not None]
        summary["unjudged"] = len(plans) - len(ratings)
        ratings += [0.0] * (len(samples) - len(plans))
        summary["judged_adherence"] = fmean(ratings) if ratings else None
    return summary
