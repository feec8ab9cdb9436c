"""How far an unfinished stage has come."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from math import ceil
from pathlib import Path
from statistics import fmean
from typing import Any

from stratagem.core.progress import Activity

_RECENT = 5


def progress(
    name: str, summary: Mapping[str, Any], steps: Sequence[Mapping[str, Any]], folder: Path
) -> dict[str, Any]:
    """`steps` are the stage's flat metrics so far. The total is None if it cannot be told."""
    recent, done = steps[-_RECENT:], steps[-1]["step"]
    pace = fmean(sum(v for k, v in step.items() if k.startswith("seconds.")) for step in recent)
    table, ends = summary["recipe"]["stages"][name], []
    if table.get("steps"):
        ends.append(table["steps"])
    if table.get("epochs") and table["kind"] in ("rl", "rounds"):
        ends.append(ceil(table["epochs"] * summary["data"]["train"]["kept"] / table["batch"]))
    if table.get("tokens"):
        uses_library = table.get("method") == "templates" or table.get("guidance", {}).get("growth")
        kinds = ("race", "rounds", "rl", *["library"] * bool(uses_library))
        earlier = (each for each in summary["stages"].values() if each["kind"] in kinds)
        spent = sum(each.get("sampled_tokens", 0) for each in earlier)
        spent += sum(step["tokens.sampled"] for step in steps)
        cost = max(fmean(step["tokens.sampled"] for step in recent), 1)
        ends.append(done + max(round((table["tokens"] - spent) / cost), 0))
    total = max(min(ends), done) if ends else None
    logged = datetime.fromtimestamp((folder / "metrics.jsonl").stat().st_mtime).astimezone()
    return {
        "step": done,
        "steps": total,
        "estimated": total != table.get("steps"),
        "seconds_left": total and (total - done) * pace,
        "logged": f"{logged:%Y-%m-%d %H:%M %Z}",
    }


def in_words(progress: Mapping[str, Any]) -> str:
    said = f"Step {progress['step']}"
    if progress["steps"]:
        said += f" of {'about ' * progress['estimated']}{progress['steps']}"
    said += f" was logged at {progress['logged']}"
    return said + _describe_time_left(progress["seconds_left"])


def describe_activity(activity: Activity) -> str:
    said = f"It has done {activity.done:,} of {activity.total:,} in '{activity.label}'"
    return said + _describe_time_left(activity.seconds_left)


def _describe_time_left(left: float | None) -> str:
    if not left:
        return "."
    amount = f"{left / 3600:.1f} h" if left >= 5400 else f"{left / 60:.0f} min"
    return f", with about {amount if left >= 90 else f'{ceil(left)} s'} left at its pace."
