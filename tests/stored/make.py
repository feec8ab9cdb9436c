"""Writes the samples of the stored formats. Run it only for a new format, into a new folder:

python -m tests.stored.make tests/stored/format-2
"""

import os
import sys
from pathlib import Path

import stratagem
from stratagem.grids.runner import GridRun
from stratagem.runs.export import export
from tests.support import tiny_model, tiny_tokenizer

RECIPE = """\
format = 1
model = "model"
data = { train = "arithmetic::count=12,difficulty=1", eval = "arithmetic::split=test,count=2" }
prompt = { instruction = "", max_tokens = 4, answer_tokens = 2 }
engine = { device = "cpu", dtype = "float32" }

[stages]
library = { kind = "library", file = "starter" }
before = { kind = "eval" }
data = { kind = "synthesis", writer = "data", problems = 2 }
sft = { kind = "sft", batch = 2, lora = { rank = 1, modules = "q_proj" } }
rl = { kind = "rl", steps = 1, batch = 1, rollouts = 2, rewards = ["answer", "length"] }
after = { kind = "eval" }
"""
GRID = """\
format = 1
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

if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir()
    os.chdir(folder)
    shape = {"hidden_size": 4, "intermediate_size": 4, "num_hidden_layers": 1, "head_dim": 2}
    tiny_model(**shape, tie_word_embeddings=True).save_pretrained("model")
    tiny_tokenizer().save_pretrained("model")
    Path("recipe.toml").write_text(RECIPE)
    stratagem.run("recipe.toml", "run")
    export(Path("run"), Path("export"))
    Path("grid.toml").write_text(GRID)
    GridRun(Path("grid.toml"), Path("grid"), {}).run()
    for derived in [*Path().rglob("report.html"), *Path().rglob(".lock")]:
        derived.unlink()
