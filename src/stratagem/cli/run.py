"""`stratagem run` and `stratagem recipes`."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stratagem.cli.compare import print_comparison
from stratagem.cli.evaluate import KINDS_SHOWN, accuracy_cells, plan_report
from stratagem.cli.library import show
from stratagem.cli.options import Assignments
from stratagem.cli.output import print_table, say
from stratagem.core.errors import StratagemError

if TYPE_CHECKING:
    from stratagem.runs.forecast import Forecast

_LABELS_SHOWN = 12
_STRUCTURE = ("kind", "format", "stages")


def run(
    recipe: Annotated[str, typer.Argument(help="A shipped recipe's name, or a TOML file.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder.")] = None,
    assignments: Assignments = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check recipe and data; load no weights.")
    ] = False,
    devices: Annotated[
        int | None, typer.Option(min=1, help="With --dry-run: plan for this many devices.")
    ] = None,
    device_memory: Annotated[
        float | None, typer.Option(metavar="GB", help="With --dry-run: the memory of each device.")
    ] = None,
) -> None:
    """Run a recipe. The same command again resumes."""
    from stratagem.runs.overrides import parse_assignments
    from stratagem.runs.shipped import find_recipe

    find_recipe(recipe)
    overrides = parse_assignments(assignments or ())
    if not (out or dry_run):
        raise StratagemError("A run needs a folder. Add --out DIR.")
    if (devices or device_memory is not None) and not dry_run:
        raise StratagemError(
            "--devices and --device-memory are for --dry-run. To use several, start with torchrun."
        )
    if device_memory is not None and not 0 < device_memory < 10_000:
        raise StratagemError(f"--device-memory is in GB, such as 80, and not {device_memory:g}.")

    from stratagem.runs import run as runs

    if out and not dry_run:
        return print_outcome(out, runs.run(recipe, out, overrides))
    _print_forecast(runs.dry_run(recipe, out, overrides, devices, device_memory))


def _print_forecast(forecast: "Forecast") -> None:
    """Print the recipe, then its forecast as comments, so that the output is a recipe too."""
    data, faults = forecast.data, forecast.faults()
    say(forecast.recipe.toml())
    say(f"# Usable problems: {len(data.seeds)} to search and {len(data.train)} to train on.")
    for name, problems in data.validated_on.items():
        say(f"# To validate '{name}' on: {len(problems)}.")
    for name, problems in data.eval.items():
        say(f"# To evaluate on, from {name}: {len(problems)}.")
    for line in (*forecast.describe(), *faults):
        say(f"# {line}")
    if faults:
        logging.getLogger(__name__).warning("The run will not fit. %s", faults[0])
    elif forecast.cluster.capacity:
        say("# The recipe and its data are ready to run.")
    else:
        say(
            "# The recipe and its data are sound. To learn whether it fits, add --device-memory GB."
        )


def print_outcome(out: Path, summary: dict[str, Any]) -> None:
    from stratagem.evaluation.comparison import before_and_after
    from stratagem.runs.compare import compare
    from stratagem.runs.folder import RunFolder

    folder = RunFolder(out)
    if folder.library.exists():
        show(folder.library)
        say()
    for name, stage in summary["stages"].items():
        if stage["kind"] in ("synthesis", "sft"):
            say(f"{name}: {_data_report(stage)}\n")
        elif stage["kind"] == "race":
            _print_race(stage, out)
        elif stage["kind"] == "scorer":
            say(f"{name}: {_scorer_report(stage)}\n")
    evaluations = {name: s for name, s in summary["stages"].items() if s["kind"] == "eval"}
    results = [{"stage": n, **each} for n, s in evaluations.items() for each in s["results"]]
    sources = dict.fromkeys(each["data"] for each in results)
    for data in sources:
        if len(sources) > 1:
            say(f"On {data}:")
        _print_results([each for each in results if each["data"] == data])
    if ends := before_and_after([s | {"name": n} for n, s in summary["stages"].items()]):
        first, last = (stage["name"] for stage in ends)
        say(f"A is '{first}' and B is '{last}'.")
        print_comparison(compare(out / first, out / last))
        say()
    say(f"The results are in {out / 'summary.json'}. Open {out / 'report.html'} to see them.")
    if model := folder.trained_model():
        say(f"The run's model is in {model}. To use it with its prompts, give --model {out}.")
    if outcome := summary.get("outcome"):
        say("\n".join(["", *outcome["validation"], outcome["verdict"], *outcome["findings"]]))


def _print_race(stage: dict[str, Any], out: Path) -> None:
    kinds = stage["kinds"]
    if not (guides := list(dict.fromkeys(name for own in kinds.values() for name in own["race"]))):
        return
    print_table(
        ["kind", "winner", *guides],
        (
            [
                kind,
                own["guide"],
                *("{}/{}".format(*own["race"][g]) if g in own["race"] else "" for g in guides),
            ]
            for kind, own in kinds.items()
        ),
    )
    teacher = (
        f" The teacher wrote {stage['teacher_tokens']:,} tokens."
        if "teacher_tokens" in stage
        else ""
    )
    say(f"Right answers under each guide. The winners are in {out / stage['guides']}.{teacher}\n")


def _print_results(results: list[dict[str, Any]]) -> None:
    from stratagem.evaluation.overlap import describe_overlap

    print_table(
        ["stage", "strategy", "problems", "accuracy", "95% interval", "tokens"],
        ([r["stage"], _strategy(r), r["problems"], *accuracy_cells(r)] for r in results),
    )
    if 1 < len(kinds := results[0].get("by_kind", {})) <= KINDS_SHOWN:
        say()
        print_table(
            ["kind", *_titles(results)],
            ([kind, *(_share(r, kind) for r in results)] for kind in kinds),
        )
    if labels := results[-1].get("by_label"):
        worst = sorted(labels.items(), key=lambda each: each[1]["accuracy"])[:_LABELS_SHOWN]
        say()
        print_table(
            ["label", *_titles(results), "most often taken for"],
            (
                [
                    label,
                    *(
                        f"{r['by_label'][label]['accuracy']:.0%}"
                        if label in r.get("by_label", ())
                        else ""
                        for r in results
                    ),
                    next(iter(own["mistaken_for"]), ""),
                ]
                for label, own in worst
            ),
        )
        if len(labels) > len(worst):
            say(f"These are the weakest of {len(labels)} labels. summary.json has them all.")
    for sentence in describe_overlap(results):
        say(sentence)
    for result in filter(plan_report, results):
        say(f"{result['stage']}, {_strategy(result)}: {plan_report(result)}")
    say()


def _titles(results: list[dict[str, Any]]) -> list[str]:
    """Each result's stage, and its strategy too where the stage has several."""
    from stratagem.evaluation.comparison import setting_name

    stages = [each["stage"] for each in results]
    return [
        f"{stage}, {setting_name(result)}" if stages.count(stage) > 1 else stage
        for stage, result in zip(stages, results, strict=True)
    ]


def _share(result: dict[str, Any], kind: str) -> str:
    own = result.get("by_kind", {}).get(kind)
    return f"{own['accuracy']:.0%}" if own else ""


def _data_report(stage: dict[str, Any]) -> str:
    dropped = ", ".join(f"{reason} {count}" for reason, count in stage["dropped"].items())
    dropped = f" Dropped: {dropped}." if dropped else ""
    if stage["kind"] == "synthesis":
        adherence = stage["adherence"]
        kept = f"kept {stage['kept']} of {stage['problems']} problems in {stage['examples']}."
        return (
            kept
            + ("" if adherence is None else f" Adherence before any drop {adherence:.2f}.")
            + dropped
        )
    full = stage.get("full_sft_tokens")
    beside = f", where full SFT would train {full:,}" if full else ""
    return f"trained {stage['trained_tokens']:,} tokens{beside}.{dropped}"


def _scorer_report(stage: dict[str, Any]) -> str:
    def shown(auc: float | None) -> str:
        return "unknown" if auc is None else f"{auc:.2f}"

    return f"fitted to {stage['rollouts']:,} rollouts of {stage['problems']:,} problems." + "".join(
        f" Held-out AUC of the {part} score: {shown(head['auc_within'])} within a problem, "
        f"{shown(head['auc'])} over all."
        for part, head in stage["heads"].items()
    )


def _strategy(result: dict[str, Any]) -> str:
    guidance = "guided" if result["guided"] else "unguided"
    return f"{result['strategy']} x{result['budget']} ({guidance})"


def recipes(
    name: Annotated[str | None, typer.Argument(help="A recipe to print.")] = None,
    keys: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="Explain the keys of `recipe`, or of a kind of stage."),
    ] = None,
) -> None:
    """List the shipped recipes, print one to copy, or explain keys."""
    from stratagem.runs.shipped import find_recipe, list_recipes

    if keys:
        return _print_keys(keys)
    if name:
        return say(find_recipe(name).read_text("utf-8").rstrip())
    print_table(
        ["recipe", "what it does"],
        (
            [shipped, path.read_text("utf-8").partition("\n")[0].removeprefix("# ")]
            for shipped, path in list_recipes().items()
        ),
    )


def _print_keys(kind: str) -> None:
    from stratagem.core.config import describe_keys
    from stratagem.runs.recipe import Recipe, find_stage_class

    def show(default: Any) -> str:
        if default is None:
            return ""
        return json.dumps(list(default) if isinstance(default, dict) else default, default=str)

    keys = describe_keys(Recipe if kind == "recipe" else find_stage_class(kind, "--keys"))
    print_table(
        ["key", "default", "meaning"],
        ([key, show(default), text] for key, default, text in keys if key not in _STRUCTURE),
    )
