import gc
import os
import shutil
from functools import partial
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from tests import launch

settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None)
settings.load_profile("seeded")


def pytest_collection():
    gc.disable()


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


def pytest_runtest_logfinish():
    # Each stage of a run collects garbage, and would walk through all that has been imported.
    gc.collect()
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
    """Run the command in a process of its own."""
    return partial(launch.run, "stratagem")


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once(name, fill)` gives a folder that `fill` has filled, in whichever worker came first."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def get(name, fill):
        folder, done = root / "once" / name, root / f"{name}.done"
        with FileLock(root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True)
                fill(folder)
                done.touch()
        return folder

    return get


@pytest.fixture(scope="session")
def untaught(once):
    """The folder of a tiny model with random weights."""
    from tests.support import save_tiny_model

    return str(once("untaught", save_tiny_model))


@pytest.fixture(scope="session")
def guesser(once):
    """A tiny model's folder. It has been taught to box a random digit, so search can succeed."""
    from tests.support import save_guesser

    return str(once("guesser", save_guesser))


@pytest.fixture(scope="session")
def sayer(once):
    """A tiny model's folder. It boxes a 1, or less often a 2, and ends its turn."""
    from tests.support import save_sayer

    return str(once("sayer", save_sayer))


@pytest.fixture(scope="session")
def recipe(guesser, once):
    """A whole small recipe for that model, with its data."""
    from tests.support import write_recipe

    return once("recipe", partial(write_recipe, model=guesser)) / "recipe.toml"


@pytest.fixture(scope="session")
def finished_run(recipe, once):
    """A run of that recipe, to be read or copied."""
    import stratagem

    return once("finished", lambda folder: stratagem.run(recipe, folder / "guided")) / "guided"


@pytest.fixture(scope="session")
def plan_recipe(untaught, once):
    from tests.support import write_plan_recipe

    return once("plan-recipe", partial(write_plan_recipe, model=untaught)) / "recipe.toml"


@pytest.fixture(scope="session")
def taught_run(plan_recipe, once):
    """A finished run whose tiny model writes one of two plans, and follows it."""
    import stratagem

    dropped = {f"stages.{name}": None for name in ("after_sft", "explore", "exploit")}
    return (
        once("taught", lambda to: stratagem.run(plan_recipe, to / "planner", dropped)) / "planner"
    )


@pytest.fixture(scope="session")
def plan_run(plan_recipe, taught_run, once):
    """The same after RL, which may make so small a model forget the plan that earns nothing."""
    import stratagem
    from stratagem.runs.folder import RunFolder

    def go_on(folder):
        RunFolder(taught_run).copy_to(folder / "planner", without=["after"])
        stratagem.run(plan_recipe, folder / "planner")

    return once("planned", go_on) / "planner"
