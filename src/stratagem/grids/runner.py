"""A grid from start to end: checks, tuning on validation problems, the seeds, and the results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.files import locked, read_json, write_json
from stratagem.core.formats import FORMAT
from stratagem.core.launch import launched_ranks
from stratagem.grids.cells import Cells
from stratagem.grids.grid import Cell, Grid, Keys, for_seed, load_grid
from stratagem.grids.results import check_baselines, summarize
from stratagem.report import write_report
from stratagem.runs.folder import RunFolder
from stratagem.runs.recipe import Recipe
from stratagem.runs.resolve import resolve_recipe


class GridRun:
    def __init__(self, file: Path, out: Path, overrides: Mapping[str, Any]) -> None:
        """Checks every arm's keys, so that none fails after hours of the others."""
        if "seed" in overrides:
            raise StratagemError(f"The seeds are those of the grid. Change them in {file}.")
        self.grid: Grid = load_grid(file)
        self.out, self.overrides = out, overrides
        self.chosen: dict[str, Keys] = {}
        recipes = {}
        for name in self.grid.arms:
            try:
                self.trials(name)
                recipes[name] = _recipe(self._cell(name, self.grid.seeds[0]))
            except StratagemError as error:
                raise StratagemError(f"Grid {file}, arm '{name}': {error}") from None
        check_baselines(self.grid, recipes)

    def trials(self, name: str) -> list[Cell]:
        """A tuning run for each of the arm's candidates. None sees a test problem."""
        cells = []
        for number, candidate in enumerate(self.grid.candidates(name), 1):
            if fixed := sorted(candidate.keys() & self.overrides.keys()):
                raise StratagemError(f"{fixed[0]} is tuned. Change it in the grid, not by --set.")
            cell = self._cell(name, self.grid.seeds[0], candidate)
            recipe = _recipe(cell)
            if recipe.data.validation is None or not (judged := _final_evaluations(recipe)):
                raise StratagemError(
                    "Tuning needs data.validation, and an evaluation after the last training stage."
                )
            earlier = [n for n, s in recipe.stages.items() if s.kind == "eval" and n not in judged]
            keys = [
                *cell.keys.items(),
                *((f"stages.{stage}", None) for stage in earlier),
                *((f"stages.{stage}.split", "validation") for stage in judged),
            ]
            folder = self.out / name / f"tune-{number}"
            cells.append(Cell(folder, cell.recipe, for_seed(keys, self.grid.seeds[0])))
        return cells

    def finals(self, name: str) -> list[Cell]:
        return [self._cell(name, seed) for seed in self.grid.seeds_of(name)]

    def run(self, jobs: int = 1) -> dict[str, Any]:
        """Tune and run every arm. Returns what `grid.json` holds."""
        if launched_ranks() > 1:
            raise StratagemError("A grid's runs take one device each. Start it without torchrun.")
        self._check_folder()
        grid, tuning = self.grid, dict[str, list[float]]()
        with locked(self.out), Cells(jobs) as cells:
            for names in self._rounds():
                trials = {name: self.trials(name) for name in names}
                cells.complete([cell for each in trials.values() for cell in each], True)
                tuning |= {name: self._choose(name, each) for name, each in trials.items()}
            finals = {name: self.finals(name) for name in grid.arms}
            cells.complete([cell for each in finals.values() for cell in each], grid.keep_weights)
            folders = {name: [cell.folder for cell in each] for name, each in finals.items()}
            summary = summarize(grid, folders, tuning, self.chosen)
            write_json(self.out / "grid.json", summary)
            if shown := [folder for each in folders.values() for folder in each]:
                write_report(shown, self.out / "report.html")
        return summary

    def _choose(self, name: str, trials: Sequence[Cell]) -> list[float]:
        """Pick the best trial, to reuse as the first seed's training. Returns all accuracies."""
        scores = [_validation_accuracy(trial) for trial in trials]
        best = scores.index(max(scores))
        self.chosen[name] = self.grid.candidates(name)[best]
        for final in self.finals(name):
            _reuse_training(trials[best], final)
        for trial in () if self.grid.keep_weights else trials:
            RunFolder(trial.folder).drop_weights()
        return scores

    def _check_folder(self) -> None:
        """Raise if the results or the report would overwrite files that are not a grid's."""
        results = self.out / "grid.json"
        ours = results.is_file() and "arms" in read_json(results, FORMAT)
        if not ours and (results.exists() or (self.out / "report.html").exists()):
            raise StratagemError(f"{self.out} is not a grid's folder. Choose a new one.")

    def _rounds(self) -> list[list[str]]:
        """The arms to tune, in rounds. One that inherits from a tuned arm comes after it."""
        depths: dict[str | None, int] = {None: 0}
        rounds: dict[int, list[str]] = {}
        for name, arm in self.grid.arms.items():
            depths[name] = depths[arm.like] + bool(self.grid.candidates(name))
            if self.grid.candidates(name):
                rounds.setdefault(depths[name], []).append(name)
        return [rounds[depth] for depth in sorted(rounds)]

    def _cell(self, name: str, seed: int, candidate: Keys | None = None) -> Cell:
        chosen = self.chosen if candidate is None else self.chosen | {name: candidate}
        keys = for_seed(self.grid.keys(name, chosen), seed)
        # An override for a stage is meant for the arms that have it.
        gone = tuple(f"{key}." for key, value in keys.items() if value is None)
        given = [(key, value) for key, value in self.overrides.items() if not key.startswith(gone)]
        keys = for_seed([*keys.items(), *given], seed)
        return Cell(self.out / name / f"seed-{seed}", self.grid.recipe, keys)


def _recipe(cell: Cell) -> Recipe:
    return resolve_recipe(cell.recipe, cell.keys)[0]


def _final_evaluations(recipe: Recipe) -> list[str]:
    names: list[str] = []
    for name, stage in recipe.stages.items():
        names = [] if name in recipe.training else names + [name] * (stage.kind == "eval")
    return names


def _reuse_training(trial: Cell, final: Cell) -> None:
    source, tried, wanted = RunFolder(trial.folder), _recipe(trial), _recipe(final)
    # A trial leaves out the evaluations that come before its training ends.
    alike = tried.seed == wanted.seed and list(tried.stages) == list(wanted.stages)
    model = source.trained_model()
    if alike and model and model.exists() and not final.folder.exists():
        source.copy_to(final.folder, without=_final_evaluations(wanted))


def _validation_accuracy(trial: Cell) -> float:
    """A trial's best validation accuracy, so that each arm is tuned for its best strategy."""
    stages = RunFolder(trial.folder).summary()["stages"].values()
    return float(max(each["accuracy"] for stage in stages for each in stage.get("results", ())))
