"""Not part of `make test`, which kills at fixed moments. `make test-kills` runs it."""

import time
from random import Random

import stratagem
from stratagem.runs.folder import RunFolder
from tests.launch import Process
from tests.runs.test_survival import outcome, run_until
from tests.runs.test_survival import whole as whole


def test_twenty_kills_at_random_moments_change_nothing(whole, tmp_path):
    recipe, random, kills, number = whole.with_name("recipe.toml"), Random(0), 0, 0
    seconds = sum(each["seconds"] for each in RunFolder(whole).summary()["stages"].values())
    while kills < 20:
        with Process(run_until, recipe, tmp_path / str(number)) as process:
            time.sleep(random.uniform(0.1, 0.6) * seconds)
            assert process.returncode in (None, 0), process.stderr[-6000:]
            kills, number = (kills, number + 1) if process.returncode == 0 else (kills + 1, number)
    for out in tmp_path.iterdir():
        stratagem.run(recipe, out)
        assert outcome(out) == outcome(whole)
