import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Each stage of a run collects garbage, and would walk through all of torch and transformers.
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """The folder that holds the public benchmark files (data/) and grading cases (cases/)."""
    folder = os.environ.get("STRATAGEM_TEST_DATA")
    if not folder:
        pytest.skip("set STRATAGEM_TEST_DATA to a folder with the benchmark files")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def cli():
    """Run the real command in a process of its own."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "stratagem", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, encoding="utf-8", **options)

    return run


@pytest.fixture(scope="session")
def guesser(tmp_path_factory):
    """A tiny model's folder. It has been taught to box a random digit, so search can succeed."""
    from tests.support import save_guesser

    return save_guesser(tmp_path_factory.mktemp("guesser"))


@pytest.fixture(scope="session")
def recipe(guesser, tmp_path_factory):
    """A whole small recipe for that model, with its data."""
    from tests.support import write_recipe

    return write_recipe(tmp_path_factory.mktemp("recipe"), guesser)


@pytest.fixture(scope="session")
def plan_recipe(tmp_path_factory):
    from tests.support import save_tiny_model, write_plan_recipe

    model = save_tiny_model(tmp_path_factory.mktemp("untaught"))
    return write_plan_recipe(tmp_path_factory.mktemp("plan-recipe"), model)


@pytest.fixture(scope="session")
def plan_run(plan_recipe, tmp_path_factory):
    """A finished run whose tiny model writes a plan and follows it."""
    import stratagem

    out = tmp_path_factory.mktemp("plan-run") / "planner"
    stratagem.run(plan_recipe, out)
    return out


@pytest.fixture(scope="session")
def taught_run(plan_recipe, tmp_path_factory):
    """The same before RL, which may make so small a model forget the plan that earns nothing."""
    import stratagem

    out = tmp_path_factory.mktemp("taught-run") / "planner"
    dropped = {f"stages.{name}": None for name in ("after_sft", "explore", "exploit")}
    stratagem.run(plan_recipe, out, dropped)
    return out
