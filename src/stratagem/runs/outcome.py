"""What a finished run hands back, and what it gained and forgot, in plain words.

The terminal, summary.json, the report and the model card all show this one account.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.evaluation.comparison import before_and_after, compare_results
from stratagem.evaluation.folder import read_results
from stratagem.evaluation.selection import LEAD_TO_KEEP
from stratagem.runs.folder import RunFolder

Document = Mapping[str, Any]

_MEASURES = {"accuracy": "accuracy", "well_formed": "share of well-formed plans"}


def describe_outcome(run: RunFolder) -> dict[str, Any] | None:
    """None for a run that trains nothing."""
    summary = run.summary()
    trained = {name: each for name, each in summary["stages"].items() if "model" in each}
    if not trained:
        return None
    kept = list(run.kept_stages())
    on_training = summary["data"].get("validated_on_training", ())
    stages = [s for n, each in trained.items() for s in _describe_stage(n, each, n in on_training)]
    changes = _find_changes(run, summary)
    fell = [name for change in changes for name in _describe_falls(change)]
    verdict = "Training gained nothing, so the run hands back the model that it was given."
    if kept:
        step = trained[kept[-1]].get("validation", {}).get("step", trained[kept[-1]].get("steps"))
        verdict = f"The run hands back the model of '{kept[-1]}'"
        verdict += f", from step {step}." if step else "."
    forgot = [f"It fell by more than the noise on {'; '.join(fell)}."] if fell else []
    if changes and kept and not fell:
        forgot = ["No kind and no evaluation source fell by more than the noise."]
    advice = [] if kept else list(trained.values())[-1].get("validation", {}).get("advice", [])
    return {
        "trained": bool(kept),
        "stage": kept[-1] if kept else None,
        "changes": changes,
        "fell": fell,
        "verdict": verdict,
        "validation": stages,
        "findings": [*forgot, *advice],
    }


def _describe_stage(name: str, results: Document, on_training: bool) -> Iterator[str]:
    found = results.get("validation", {})
    if found.get("stopped"):
        yield f"'{name}' stopped after step {results['steps']}, clearly below its start."
    if "lead" not in found:
        return
    problems = "training problems (none were held out)" if on_training else "validation problems"
    kept = " It keeps the model it started from." if found["lead"] < LEAD_TO_KEEP else ""
    figures = _describe_comparison(found, problems, f"at step {found['step']}")
    yield f"'{name}': {figures}{kept}"
    if given := found.get("given"):
        yield f"Against the given model: {_describe_comparison(given, problems, 'at the end')}"


def _describe_comparison(found: Document, problems: str, when: str) -> str:
    measure = found["measure"]
    shown = "{:.0%}" if measure in _MEASURES else "{:.3g}"
    start, trained = (shown.format(found[side][measure] or 0) for side in ("start", "trained"))
    doubt = ", which is no clear gain" if 0 < found["lead"] < LEAD_TO_KEEP else ""
    return (
        f"on {found['trained']['problems']} {problems}, the {_MEASURES.get(measure, measure)} was "
        f"{start} at the start and {trained} {when}{doubt}."
    )


def _find_changes(run: RunFolder, summary: Document) -> list[dict[str, Any]]:
    """Each evaluation source's change over training, with its kinds'."""
    stages = [each | {"name": name} for name, each in summary["stages"].items()]
    if not (ends := before_and_after(stages)):
        return []
    first, last = map(stages.index, ends)
    training = [at for at, each in enumerate(stages) if "model" in each]
    with suppress(StratagemError):
        if first < training[0] and training[-1] < last:
            results = (read_results(run.path / each["name"]) for each in ends)
            return list(compare_results(*results)["benchmarks"])
    return []


def _describe_falls(change: Document) -> Iterator[str]:
    if change["significant"] and change["difference"] < 0:
        yield f"{change['data']} ({change['a']['accuracy']:.0%} to {change['b']['accuracy']:.0%})"
    for kind, own in change["kinds"].items():
        if own["significant"] and own["difference"] < 0:
            yield f"{kind} ({own['a']:.0%} to {own['b']:.0%})"
