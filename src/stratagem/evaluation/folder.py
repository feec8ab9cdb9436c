"""An evaluation's folder: `samples.jsonl` as they arrive, and `evaluation.json` with results."""

from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from stratagem.core import dates, ranks
from stratagem.core.config import differences
from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal, read_json, write_json, write_text
from stratagem.core.formats import FORMAT
from stratagem.strategies import StrategyConfig

FILE = "evaluation.json"


class EvaluationFolder:
    def __init__(
        self, path: Path, model: str, conditions: Mapping[str, Any], is_shared: bool = False
    ) -> None:
        """`conditions` is all that shapes a sample, apart from what the sample itself records. A
        folder that `is_shared` keeps the results of earlier evaluations beside new ones."""
        self.is_shared = is_shared
        self.path, self.model, self.conditions = path, model, conditions
        self.samples, self.steering = path / "samples.jsonl", path / "steering.jsonl"
        self.date = dates.today()
        self.date = ranks.on_rank_zero(self._check)

    def write(self, results: Sequence[Mapping[str, Any]]) -> None:
        def write() -> None:
            earlier = read_json(self.path / FILE, FORMAT)["results"] if self.is_shared else []
            kept = (old for old in earlier if not any(_supersedes(new, old) for new in results))
            self._write([*kept, *results])

        ranks.on_rank_zero(write)

    def keep(self, library: str) -> str:
        """Store a grown library, and return its name. None is overwritten: it may be edited."""

        def write() -> str:
            files = (self.path / f"grown-{number}.toml" for number in count(1))
            file = next(f for f in files if not f.exists() or f.read_bytes() == library.encode())
            write_text(file, library)
            return file.name

        return ranks.on_rank_zero(write)

    def _check(self) -> str:
        """Returns the date on which the evaluation began."""
        path, conditions = self.path, self.conditions
        stored = read_json(path / FILE, FORMAT) if (path / FILE).exists() else {}
        if (path / FILE).exists() and not stored.keys() >= {"format", "conditions", "results"}:
            raise StratagemError(f"{path / FILE} is not an evaluation's. Choose another folder.")
        if not (stored.get("results") or any(Journal(p).size for p in path.glob("samples*.jsonl"))):
            self._write([])
        elif not (path / FILE).exists():
            raise StratagemError(f"{self.samples} belongs to no evaluation. Choose another folder.")
        elif changed := differences(stored["conditions"], conditions):
            raise StratagemError(
                f"{path} holds samples from other conditions: {changed}. Choose another folder, "
                "or delete this one."
            )
        return str(read_json(path / FILE, FORMAT).get("date", self.date))

    def _write(self, results: Sequence[Mapping[str, Any]]) -> None:
        document = {"format": FORMAT, "model": self.model, "conditions": self.conditions}
        write_json(self.path / FILE, document | {"date": self.date, "results": results})


def _supersedes(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Whether a result repeats an older one, on as many problems and samples or more."""
    settings = ("strategy", "budget", "max_tokens", *StrategyConfig.model_fields)
    alike = all(new.get(key) == old.get(key, new.get(key)) for key in settings)
    return (
        alike and new["samples"] >= old["samples"] and new["scores"].keys() >= old["scores"].keys()
    )


def replace_results(path: Path, results: Sequence[Mapping[str, Any]]) -> None:
    write_json(path / FILE, read_json(path / FILE, FORMAT) | {"format": FORMAT, "results": results})


def read_results(path: Path) -> list[dict[str, Any]]:
    if not (path / FILE).is_file():
        raise StratagemError(
            f"{path} holds no evaluation. Give a run folder, the folder of one of its evaluation "
            "stages, or the --out folder of `stratagem eval`."
        )
    if results := read_json(path / FILE, FORMAT).get("results"):
        return list(results)
    raise StratagemError(f"The evaluation in {path} is unfinished. Run its command again.")
