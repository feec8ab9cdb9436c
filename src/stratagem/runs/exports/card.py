"""An export's model card. Its figures come from the run's summary and the export's own test."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache

from stratagem.data.load import is_built_in
from stratagem.models.hub import split_revision
from stratagem.runs.base_model import find_folder
from stratagem.runs.exports.measure import write_snippet
from stratagem.runs.folder import RunFolder
from stratagem.runs.origin import Origin

Document = Mapping[str, Any]

# An underscore within a word is plain.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def write_card(
    name: str, run: RunFolder, origin: Origin, adapter: bool, dtype: str, measured: Document | None
) -> str:
    summary = run.summary()
    recipe = summary["recipe"]
    base, version = split_revision(recipe["model"])[0], summary["versions"]["stratagem"]
    on_hub = "model_commit" in summary or (not find_folder(run.path, summary) and _is_cached(base))
    commit = f" at commit `{summary['model_commit']}`" if "model_commit" in summary else ""
    head = [
        f"library_name: {'peft' if adapter else 'transformers'}",
        "pipeline_tag: text-generation",
    ]
    head += [f"base_model: {json.dumps(base)}"] * on_hub + ["tags: [stratagem]"]
    train = recipe["data"].get("train") or []
    task = ", ".join(
        _text(_shorten(each)) for each in ([train] if isinstance(train, str) else train)
    )
    snippet = write_snippet(name, dtype, recipe["engine"]["trust_remote_code"], adapter)
    lines = [
        *("---", *head, "---", "", f"# {_text(name)}", ""),
        f"{'A LoRA adapter, trained' if adapter else 'Trained'} with Stratagem {version}"
        f"{f' on {task}' if task else ''}, from "
        f"{f'`{base}`' if on_hub else _text(Path(base).name)}{commit}, whose licence applies.",
        *("", "## Use", "", _block(snippet.strip(), "python"), ""),
        *_describe_use(origin),
        *("", "## Results", "", *_describe_results(summary)),
        *("", "## This export", "", describe_measurement(measured, dtype)),
        *("", "## Training", "", "| Stage | Kind | Steps | Trained tokens |", "|---" * 4 + "|"),
        *(
            f"| {_text(stage)} | {_text(each['kind'])} | {each.get('steps', '')} | "
            f"{each.get('trained_tokens', 0):,} |"
            for stage, each in summary["stages"].items()
            if "model" in each
        ),
    ]
    return "\n".join(lines) + "\n"


def describe_measurement(found: Document | None, dtype: str) -> str:
    if not found:
        return f"It is in {dtype}, and was not measured again."
    said = (
        f"Through plain transformers in {dtype}, it gave the run's own answer to "
        f"{found['same_answers']} of {found['problems']} validation problems."
    )
    if "run" in found:
        own, runs = _figure(found["export"]), _figure(found["run"])
        said += f" Its accuracy there is {own}, and the run's {runs}."
    if found["cued"]:
        said += f" The run cued {found['cued']} of its answers, which transformers does not do."
    return said


def _describe_use(origin: Origin) -> Iterator[str]:
    prompt = origin.prompt
    yield (
        "Give it only the question. Its chat template adds the prompt of training, and it decodes "
        f"greedily, for up to {prompt.most_tokens} tokens. To sample, raise `top_k`."
        + " It writes a plan, and then executes it." * bool(prompt.plans)
        + " Its training was guided by the templates in `library.toml`." * bool(origin.library)
        + " `scorer.json` predicts from its states whether it is right." * bool(origin.scorer)
    )
    if prompt.instruction:
        yield from ("", "The instruction is:", "", _block(prompt.instruction, "text"))


def _describe_results(summary: Document) -> Iterator[str]:
    results = [(n, r) for n, each in summary["stages"].items() for r in each.get("results", ())]
    outcome = summary.get("outcome", {})
    if outcome and not outcome["trained"]:
        yield from (
            "Training gained nothing on validation, so these are the base model's weights.",
            "",
        )
    if not results:
        yield "The run had no evaluation stage."
        return
    yield from (f"One run, with seed {summary['recipe']['seed']}. Brackets hold 95% intervals.", "")
    yield from ("| Stage | Data | Strategy | Problems | Accuracy | Tokens |", "|---" * 6 + "|")
    for stage, each in results:
        yield (
            f"| {_text(stage)} | {_text(_shorten(each['data']))} | "
            f"{each['strategy']} x{each['budget']} | {each['problems']} | {_figure(each)} | "
            f"{each['tokens_per_problem']:.0f} |"
        )
    for change in outcome.get("changes", ()):
        low, high = (f"{end * 100:+.1f}" for end in change["ci95"])
        fell = [
            f"{_text(kind)} ({own['a']:.0%} to {own['b']:.0%})"
            for kind, own in change["kinds"].items()
            if own["significant"] and own["difference"] < 0
        ]
        forgot = f"It forgot {', '.join(fell)}." if fell else "No kind fell beyond the noise."
        yield (
            f"\nOn {_text(_shorten(change['data']))} it changed by "
            f"{change['difference'] * 100:+.1f} points ({low} to {high}). "
            f"{forgot if change['kinds'] else ''}"
        ).rstrip()
    if len(outcome.get("changes", ())) < 2:
        yield "\nWhat it forgot on other tasks was not measured."


def _figure(result: Document) -> str:
    return f"{result['accuracy']:.1%} ({result['ci95'][0]:.1%} to {result['ci95'][1]:.1%})"


def _shorten(source: str) -> str:
    """A source's name without folders and options, which may hold a path or an address."""
    name = source.partition("::")[0]
    if is_built_in(source):
        return name if "/" in source.removeprefix(name) else source
    return Path(name).name


def _is_cached(name: str) -> bool:
    """Earlier releases recorded no commit, and `models/base` may be a folder that is not here."""
    try:
        return isinstance(try_to_load_from_cache(name, "config.json"), str)
    except ValueError:
        return False


def _text(text: str) -> str:
    """A user's text as one line of Markdown that shows it as it is."""
    line = " ".join(text.encode(errors="replace").decode().split())
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", line)


def _block(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
