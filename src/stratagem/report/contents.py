"""What a report shows of one run, finished or not, or of one evaluation."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from stratagem.core.config import flatten
from stratagem.core.errors import StratagemError
from stratagem.core.files import read_json, read_text
from stratagem.core.formats import FORMAT, migrate_summary
from stratagem.core.progress import Activity
from stratagem.evaluation.comparison import before_and_after, compare_results
from stratagem.methods.templaterl.library_file import parse_library
from stratagem.report.changes import changes
from stratagem.report.curves import thinned
from stratagem.report.excerpts import evaluated, records, searched
from stratagem.report.failures import count_failures
from stratagem.report.findings import findings
from stratagem.report.progress import progress
from stratagem.report.rollouts import trained
from stratagem.report.versus import final_stages

_PROBLEMS_SHOWN = 120

Document = dict[str, Any]


def run_contents(folder: Path, room: int, activity: Activity | None = None) -> Document:
    """A run's report data, with about `room` characters of trajectories at most for each stage."""
    summary, paths = _summary(folder)
    stages = []
    for stage, table in summary["recipe"]["stages"].items():
        results = summary["stages"].get(stage)
        found = {"name": stage, "kind": table["kind"], "done": results is not None}
        # These two are read from the stage's own files.
        found |= {k: v for k, v in (results or {}).items() if k not in ("results", "trajectories")}
        if table["kind"] == "eval":
            found["results"] = _evaluation(paths[stage])
        elif "lr" in table:
            found["metrics"] = [flatten(each) for each in records(paths[stage] / "metrics.jsonl")]
            found["batch"] = table["batch"]
            first = next(records(paths[stage] / "validation.jsonl"), {"step": None})
            found["start"] = first | {"scores": None} if first["step"] == 0 else None
            found["imitates"] = bool(table.get("imitation"))
            if found["metrics"] and not found["done"]:
                found["progress"] = progress(stage, summary, found["metrics"], paths[stage])
        stages.append(found)

    evaluations = [stage for stage in stages if stage.get("results")]
    # The same problems in every evaluation, so that each can be seen before and after.
    scored = [result["scores"] for stage in evaluations[:1] for result in stage["results"]]
    keys = set(sorted({key for scores in scored for key in scores})[:_PROBLEMS_SHOWN])
    kinds = {
        k: kind for s in evaluations for r in s["results"] for k, kind in r.get("kinds", {}).items()
    }
    for stage in stages:
        path = paths[stage["name"]]
        if stage["kind"] == "eval":
            stage |= evaluated(path, keys, room)
            for shown in stage.get("trajectories", ()):
                shown["kind"] = kinds.get(shown.get("key"))
        elif stage["kind"] in ("rl", "rounds"):
            stage |= trained(path, room)
        elif stage["kind"] == "library":
            stage["searches"] = searched(path)
    # A before-and-after comparison needs weights that differ.
    marks = "".join("e" if s.get("results") else "t" * ("metrics" in s) for s in stages)
    ends = before_and_after(stages) if "t" in marks.strip("t") else []
    comparison = _comparison(ends)
    # Before the steps are thinned, which would hide a single bad one.
    warnings, library = findings(stages, activity), _library(folder / "library.toml", stages)
    for stage in (stage for stage in stages if "metrics" in stage):
        stage |= thinned(stage["metrics"])
    final = final_stages(stages)
    last = next((stage for stage in stages if stage["name"] in final), None)
    return {
        "failures": last and count_failures(paths[last["name"]], last["results"], kinds),
        "model": summary["recipe"]["model"],
        "recipe": flatten(summary["recipe"]) | flatten(summary.get("versions", {}), "version."),
        "stages": stages,
        "outcome": summary.get("outcome"),
        "comparison": comparison,
        "changes": changes(ends, paths, room),
        "library": library,
        "final": final,
        "warnings": warnings,
    }


def _summary(folder: Path) -> tuple[Document, dict[str, Path]]:
    """A run's summary and stage folders. An evaluation's folder is read as a run of one stage."""
    if (folder / "summary.json").is_file():
        summary = migrate_summary(read_json(folder / "summary.json", FORMAT))
        if "recipe" in summary:
            return summary, {name: folder / name for name in summary["recipe"]["stages"]}
    if (folder / "evaluation.json").is_file():
        stored = read_json(folder / "evaluation.json", FORMAT)
        recipe = {
            "model": stored["model"],
            **stored["conditions"],
            "stages": {"eval": {"kind": "eval"}},
        }
        return {"recipe": recipe, "stages": {"eval": {}} if stored["results"] else {}}, {
            "eval": folder
        }
    raise StratagemError(
        f"{folder} holds no run and no evaluation. Give the --out folder of `run` or `eval`."
    )


def _evaluation(folder: Path) -> list[Document]:
    file = folder / "evaluation.json"
    return read_json(file, FORMAT)["results"] if file.is_file() else []


def _comparison(evaluations: Sequence[Mapping[str, Any]]) -> Document | None:
    if len(evaluations) > 1:
        first, last = evaluations[0], evaluations[-1]
        with suppress(StratagemError):
            found = compare_results(first["results"], last["results"])
            return {"first": first["name"], "last": last["name"], **found}
    return None


def _library(file: Path, stages: Sequence[Document]) -> Document | None:
    """A library's actions and templates; None if it is invalid, as it may be during an edit."""
    try:
        library = parse_library(read_text(file), file)
    except StratagemError:
        return None
    document = library.model_dump(mode="json", include={"actions", "templates"})
    # The file gets a stage's counts only as the stage ends.
    counts = Counter[str]()
    for step in (step for s in stages if not s["done"] for step in s.get("metrics", ())):
        for key in (key for key in step if key.endswith(".rollouts")):
            name = key.removesuffix(".rollouts")
            counts[f"{name}.uses"] += step[key]
            counts[f"{name}.successes"] += round(step[key] * step[f"{name}.hit_rate"])
    for template in document["templates"]:
        for key in ("uses", "successes"):
            template[key] += counts[f"templates.{'>'.join(template['actions'])}.{key}"]
    return document
