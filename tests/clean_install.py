"""`make test-install`: install without extras into a new environment, and run `teach` there.

It uses the standard library alone, and nothing of the checkout but the source and the pins.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
TEACH = "teach --model HuggingFaceTB/SmolLM2-135M-Instruct --data arithmetic::count=40,difficulty=1"
SHORTER = (
    "prompt.max_tokens=24",
    "data.held_out=4",
    "data.held_out_test=4",
    'stages.race.guides=["examples", "none"]',
    "stages.race.problems=6",
    "stages.rounds.steps=1",
    "stages.rounds.batch=8",
    "stages.rounds.anchors=1",
)
# A command for each extra, and the package that its error has to name.
NEED_AN_EXTRA = {
    "serve --model run": "fastapi",
    "data gym/chain_sum": "reasoning-gym",
    "data arithmetic::tools=python": "pydantic-monty",
    "data babyai": "gymnasium",
    "run demo --out unused --set engine.sampler=vllm": "vllm",
    "run demo --dry-run --set trackers=tensorboard": "tensorboard",
    "run demo --dry-run --set trackers=wandb": "wandb",
    "run demo --dry-run --set trackers=trackio": "trackio",
}


def install(source, programs):
    pip = [programs / "python", "-m", "pip", "--quiet", "--disable-pip-version-check"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", "dist", CHECKOUT], check=True)
        [source] = Path("dist").glob("*.whl")
    elif source == "git":
        source = f"git+{CHECKOUT.as_uri()}"
    # Most modules are never imported, and compiling them all takes longer than the run.
    options = ["--no-compile", "--constraint", CHECKOUT / "requirements-dev.txt"]
    subprocess.run([*pip, "install", *options, source], check=True)


def teach(stratagem):
    assignments = [word for each in SHORTER for word in ("--set", each)]
    subprocess.run([stratagem, *TEACH.split(), "--out", "run", *assignments], check=True)
    stages = json.loads(Path("run/summary.json").read_text("utf-8"))["stages"]
    assert list(stages) == ["before", "race", "rounds", "after"], list(stages)
    assert '"kind":"rounds","done":true' in Path("run/report.html").read_text("utf-8")
    subprocess.run([stratagem, "library", "show", "starter"], check=True, capture_output=True)


def check_extras(stratagem):
    advice = {}
    for command, package in NEED_AN_EXTRA.items():
        done = subprocess.run([stratagem, *command.split()], capture_output=True, text=True)
        said = done.stderr.strip()
        print(f"stratagem {command}\n    {said}", flush=True)
        assert (done.returncode, len(said.splitlines())) == (2, 1)
        advice[package] = said.partition("Install it: ")[2]
        # The project is not on PyPI, where its name may be a stranger's.
        assert f"'{package}" in advice[package] and "stratagem[" not in said
    subprocess.run([*shlex.split(advice["fastapi"]), "--quiet"], check=True)
    subprocess.run([stratagem.with_name("python"), "-c", "import fastapi, uvicorn"], check=True)


def main(source):
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory(prefix="stratagem-install-") as folder:
        os.chdir(folder)
        venv.create("environment", with_pip=True)
        programs = Path("environment", "bin").resolve()
        install(source, programs)
        teach(programs / "stratagem")
        check_extras(programs / "stratagem")
    print(f"The install from {source} works.")


if __name__ == "__main__":
    main(*sys.argv[1:])
