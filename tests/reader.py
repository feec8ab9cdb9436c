"""A reader's folder, in which the docs' commands run in seconds and without a network."""

import csv
import json
import shutil
import sys

import datasets
import huggingface_hub
import openpyxl
import pytest

from stratagem.cli.main import app
from stratagem.models.encoder import Encoder
from stratagem.runs.resolve import resolve_recipe
from tests.seeing import SMOL_VLM, noise, save_tiny_qwen_vl
from tests.support import LAST, SMOL

# A folder that has a hub id for its name is taken in place of that model.
TEXT_MODELS = (
    *(SMOL, "HuggingFaceTB/SmolLM2-360M-Instruct"),
    *("Qwen/Qwen2.5-Math-7B", "ibm-granite/granite-4.0-350m"),
)
SHORTER = {
    "library": {"seeds": 4, "iterations": 1, "votes": 3, "depth": 2, "pcc": "lexical"},
    "synthesis": {"problems": 6},
    "race": {"problems": 6},
    "rounds": {"steps": 1, "batch": 2, "anchors": 2, **LAST},
    "scorer": {},
    "sft": {"steps": 1, "batch": 2, **LAST},
    "rl": {"steps": 1, "batch": 2, "rollouts": 4, **LAST},
    "eval": {"limit": 2},
}


def rows(numbers):
    """The tiny model guesses 1 or 2, so a search can solve these."""
    return [
        {"question": f"Ada has {n} apples.", "answer": 1, "solution": r"First, split it. \boxed{1}"}
        for n in numbers
    ]


def furnish(folder, guesser):
    """The models and files that examples name without making them."""
    for name in TEXT_MODELS:
        shutil.copytree(guesser, folder / name)
    save_tiny_qwen_vl(folder / SMOL_VLM)
    (folder / "diagram.png").write_bytes(noise(0))
    for name in ("problems", "solutions", "examples"):
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows(range(4)))))
    for name, numbers in (("problems", range(4)), ("train", range(12)), ("test", range(20, 24))):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([rows([0])[0], *(row.values() for row in rows(numbers))])
    book = openpyxl.Workbook()
    for line in (["Body", "Question", "Result"], ["Ada has 3 apples.", "How many?", 3]):
        book.active.append(line)
    book.save(folder / "mine.xlsx")


def move_in(patch: pytest.MonkeyPatch, folder):
    patch.chdir(folder)
    patch.setattr(sys, "path", [*sys.path])
    # A model without a stand-in fails, and is not downloaded.
    patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    patch.setattr(datasets, "load_dataset", _hub_rows)
    patch.setattr(Encoder, "_encode", lambda _, texts: [[len(t), hash(t) % 9] for t in texts])
    patch.setattr("stratagem.runs.run.resolve_recipe", _shortened)


def stratagem_command(*arguments):
    """In this process, since a new one would spend seconds on imports."""
    assert not app(list(arguments), prog_name="stratagem", standalone_mode=False)


def _hub_rows(hub_id, config, split, data_files):
    first = 0 if split == "train" else 20
    made = [row | {"level": "Level 3"} for row in rows(range(first, first + 12))]
    if hub_id == "MathLLMs/MathVision":
        made = [row | {"decoded_image": {"bytes": noise(0)}} for row in made[:2]]
    return datasets.Dataset.from_list(made)


def _shortened(name, overrides):
    """The recipe has to resolve as it is written, and then runs with less work."""
    recipe, _ = resolve_recipe(name, overrides)
    less = {"prompt.max_tokens": 8, "prompt.answer_tokens": 4}
    # The tiny model answers after the default cue alone.
    less |= {"prompt.answer_cue": None, "prompt.answer_stop": None}
    if not str(name).startswith("demo-"):
        less |= {"data.train": "train.csv", "data.eval": "test.csv"}
    less = {key: value for key, value in less.items() if key not in overrides}
    for stage, table in recipe.stages.items():
        less |= {f"stages.{stage}.{key}": value for key, value in SHORTER[table.kind].items()}
        own = isinstance(overrides.get("data.train"), list)
        if table.kind == "library" and (own or table.tree == "kind"):
            # The tiny model's search solves none of an example's own problems.
            less[f"stages.{stage}.file"] = "starter"
    return resolve_recipe(name, {**overrides, **less})
