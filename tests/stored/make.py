"""Writes the samples of the stored formats. Run it only for a new release, into a new folder:

python -m tests.stored.make tests/stored/format-2
"""

import json
import os
import sys
from pathlib import Path

import stratagem
from stratagem.grids.runner import GridRun
from stratagem.runs.recipe import FORMAT
from tests.support import save_guesser

HEAD = f"""\
format = {FORMAT}
model = "model"
prompt = {{ instruction = "", max_tokens = 4, answer_tokens = 3 }}
engine = {{ device = "cpu", dtype = "float32", max_rows = 3 }}
"""
RECIPE = """\
data = { train = "arithmetic::count=12,difficulty=1", eval = "arithmetic::split=test,count=2" }

[stages]
library = { kind = "library", file = "starter" }
before = { kind = "eval" }
data = { kind = "synthesis", writer = "data", problems = 2 }
sft = { kind = "sft", batch = 2, lora = { rank = 1, modules = "q_proj" } }
rl = { kind = "rl", steps = 1, batch = 1, rollouts = 2, rewards = ["answer", "length"] }
after = { kind = "eval" }
"""
# The action is right for the kind `routed`, and for `guessed` no better than the model alone.
SEARCHED = """\
data = { train = "kinds.jsonl" }

[stages.library]
kind = "library"
tree = "kind"
seeds = 23
validation = 5
iterations = 1
children = 4
temperature = 0.1
depth = 1
pcc = "lexical"
actions = { three = { prompt = '\\boxed{3}', max_tokens = 1 }, go = { prompt = "Go" } }

[stages.rl]
kind = "rl"
steps = 4
batch = 4
rollouts = 2
imitation = 1
staleness = 1
lr = 0.001
lora = { rank = 1, modules = "q_proj" }
"""
GRID = f"""\
format = {FORMAT}
recipe = "recipe.toml"
seeds = [0, 1]
baseline = "plain"

[arms.plain.set.stages]
library = "default"
before = "default"
data = "default"
sft = "default"
rl = "default"
"""


def stop_halfway(metrics):
    if metrics["step"] == 2:
        raise stratagem.StopRun


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    os.chdir(folder)
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 2}
    save_guesser("model", steps=400, **shape, tie_word_embeddings=True)
    Path("recipe.toml").write_text(HEAD + RECIPE)
    stratagem.run("recipe.toml", "run")
    stratagem.export("run", "export")
    Path("grid.toml").write_text(GRID)
    GridRun(Path("grid.toml"), Path("grid"), {}).run()
    rows = (
        json.dumps({"question": f"{n} {kind}?", "answer": answer, "kind": kind}) + "\n"
        for n in range(23)
        for kind, answer in (("routed", 3), ("guessed", 1))
    )
    Path("kinds.jsonl").write_text("".join(rows))
    Path("searched.toml").write_text(HEAD + SEARCHED)
    stratagem.run("searched.toml", "searched", callbacks=[stop_halfway])
    for derived in [*Path().rglob("report.html"), *Path().rglob(".lock")]:
        derived.unlink()
    for summary in Path().rglob("summary.json"):
        summary.write_text(summary.read_text().replace(str(Path.cwd()), "/project"))
