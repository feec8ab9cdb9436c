"""The model card of an export. Every figure in it comes from the run's summary."""

import json
import re
from pathlib import Path

import torch
from huggingface_hub import try_to_load_from_cache

from stratagem.models.hub import split_revision
from stratagem.runs.base_model import find_folder
from stratagem.runs.folder import RunFolder
from stratagem.runs.origin import Origin

# An underscore within a word is plain.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def model_card(name: str, run: RunFolder, origin: Origin, adapter: bool, dtype: torch.dtype) -> str:
    summary = run.summary()
    recipe, prompt = summary["recipe"], origin.prompt
    base, version = split_revision(recipe["model"])[0], summary["versions"]["stratagem"]
    on_hub = "model_commit" in summary or (not find_folder(run.path, summary) and _cached(base))
    commit = f" at commit `{summary['model_commit']}`" if "model_commit" in summary else ""
    head = [
        f"library_name: {'peft' if adapter else 'transformers'}",
        "pipeline_tag: text-generation",
    ]
    head += [f"base_model: {json.dumps(base)}"] * on_hub + ["tags: [stratagem]"]
    stages = [
        f"| {_text(stage)} | {each['kind']} | {each['steps']} | {each['trained_tokens']:,} |"
        for stage, each in summary["stages"].items()
        if "model" in each
    ]
    results = [
        f"| {_text(stage)} | {_text(_short(result['data']))} | "
        f"{result['strategy']} x{result['budget']} | {result['problems']} | "
        f"{result['accuracy']:.1%} | "
        f"{result['ci95'][0]:.1%} to {result['ci95'][1]:.1%} | {result['tokens_per_problem']:.0f} |"
        for stage, each in summary["stages"].items()
        for result in each.get("results", ())
    ]
    usage = [f"It was trained with rollouts of up to {prompt.max_tokens} tokens."]
    if prompt.plans:
        usage.append("Begin its reply with `<EXPLORATION>`; it writes a plan and then executes it.")
    if origin.library:
        usage.append("Its rollouts were guided by the templates in `library.toml`.")
    if origin.scorer:
        usage.append("`scorer.json` holds heads that predict from its states whether it is right.")
    asked = ["Each question was followed by:", "", _block(prompt.instruction), ""]
    lines = [
        *("---", *head, "---", "", f"# {_text(name)}", ""),
        f"{'A LoRA adapter, trained' if adapter else 'Trained'} with Stratagem {version} from "
        f"{f'`{base}`' if on_hub else _text(Path(base).name)}{commit}, whose licence applies.",
        *("", " ".join(usage) + " `stratagem.json` holds the whole prompt format.", ""),
        *(asked if prompt.instruction else ()),
        *(
            "## Training",
            "",
            "| Stage | Kind | Steps | Trained tokens |",
            "|---|---|---|---|",
            *stages,
        ),
    ]
    if results:
        said = f"One run, with seed {recipe['seed']}."
        if dtype != torch.float32:
            said += f" It was evaluated before the weights were exported as `{dtype}`."
        lines += ["", "## Results", "", said, ""]
        lines += ["| Stage | Data | Strategy | Problems | Accuracy | 95% interval | Tokens |"]
        lines += ["|---" * 7 + "|", *results]
    return "\n".join(lines) + "\n"


def _short(source: str) -> str:
    """A source's name without local paths, which a published card should not reveal."""
    name, colons, options = source.partition("::")
    name = Path(name).name if Path(name).is_absolute() else name
    return name + (colons + options if "path=" not in options else "")


def _cached(name: str) -> bool:
    """Earlier releases recorded no commit, and `models/base` may be a folder that is not here."""
    try:
        return isinstance(try_to_load_from_cache(name, "config.json"), str)
    except ValueError:
        return False


def _text(text: str) -> str:
    """A user's text as one line of Markdown that shows it as it is."""
    line = " ".join(text.encode(errors="replace").decode().split())
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", line)


def _block(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
