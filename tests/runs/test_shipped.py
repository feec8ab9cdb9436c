"""Every shipped recipe runs, on a tiny model with small overrides. Of those that differ from
another only in their numbers or their advantage, the checks before a run do."""

import pytest

import stratagem
from stratagem.core.files import read_toml
from stratagem.core.formats import FORMAT
from stratagem.runs.run import dry_run
from stratagem.runs.shipped import list_recipes
from tests.runs.test_plans import PROBLEMS, teacher
from tests.stand_ins import ChatApi

SMALLER = {
    "library": {"seeds": 6, "iterations": 2, "votes": 3, "depth": 2, "pcc": "lexical"},
    "synthesis": {"problems": 6},
    "sft": {"steps": 2, "batch": 2},
    "rl": {"steps": 1, "batch": 2, "rollouts": 4},
    "scorer": {},
    "eval": {"limit": 2},
}
VARIANTS = ("templaterl-grpo", "templaterl-rloo")
# As in ReasonMed, there is no answer column, and most solutions state none strictly.
REASONMED = [
    {"instruction": f"Case {n}: which is it?", "input": "", "output": "The answer is B."}
    for n in range(6)
]


@pytest.mark.parametrize("name", list_recipes())
def test_a_shipped_recipe_runs(name, recipe, guesser, plan_recipe, plan_run, taught_run, tmp_path):
    document = read_toml(list_recipes()[name], FORMAT)
    overrides = {"model": str(plan_run) if document["model"].startswith("runs/") else guesser}
    overrides |= {"engine.sampler": "embedded", "prompt.max_tokens": 12, "prompt.answer_cue": None}
    overrides |= {"prompt.answer_stop": None, "prompt.answer_tokens": 4, "data.held_out": 4}
    if not name.startswith("demo-"):
        overrides |= {
            f"data.{key}": recipe.with_name(f"{file}.jsonl")
            for key, file in (("train", "train"), ("eval", "test"))
        }
    if "scorer" in document["stages"]:
        # It needs right and wrong rollouts, so the model must have two plans already.
        overrides |= {"model": str(taught_run), "prompt.max_tokens": 40}
        overrides["data.train"] = plan_recipe.with_name("taught.jsonl")

    def reply(body):
        asked = body["messages"][-1]["content"]
        plain = "plan" not in asked
        return (
            f"\\boxed{{{int(asked.split('has ')[1].split()[0]) + 1}}}" if plain else teacher(body)
        )

    with ChatApi(reply) as api:
        for stage, table in document["stages"].items():
            keys = dict(SMALLER[table["kind"]])
            if table.get("tree") == "kind":
                keys |= {"seeds": 72, "validation": 5}
            if table["kind"] == "synthesis" and "writer" not in table:
                keys |= {
                    "writer": api.url,
                    "data": REASONMED if name == "e2c-medical" else PROBLEMS,
                }
            overrides |= {f"stages.{stage}.{key}": value for key, value in keys.items()}
        if name in VARIANTS:
            assert list(dry_run(name, tmp_path, overrides).stages) == list(document["stages"])
            return
        done = stratagem.run(name, tmp_path, overrides)["stages"]
    assert list(done) == list(document["stages"])
    if name == "e2c-medical":
        assert done["data"]["kept"] == len(REASONMED)
