"""Writes the report as one offline HTML file. Data is embedded as JSON, and shown only as text."""

import base64
import hashlib
import json
from collections.abc import Sequence
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment

from stratagem.core.errors import StratagemError
from stratagem.core.files import real_path, write_text
from stratagem.core.progress import Activity
from stratagem.report.contents import run_contents
from stratagem.report.maths import FORMULA, formulas
from stratagem.report.names import family, run_names
from stratagem.report.versus import versus

_SCRIPTS = (
    "elements",
    "charts",
    "overview",
    "curves",
    "teaching",
    "failures",
    "library",
    "browser",
    "changes",
    "main",
)
# The characters of trajectories for one stage, which several runs share.
_ROOM = 2_000_000
_OPENING = b"<!doctype html"
_KEPT_BY_RUNS = (".json", ".jsonl", ".toml", ".safetensors", ".lock")


def write_report(folders: Sequence[Path], out: Path, activity: Activity | None = None) -> Path:
    """Write the page to the file `out`, or as report.html into that folder. Returns the file.
    `activity` is what the run is doing, if it writes the page itself."""
    out = out / "report.html" if out.is_dir() else out
    _check_replaceable(out)
    distinct = {real_path(folder): folder for folder in folders}
    names = run_names(list(distinct))
    runs: list[dict[str, Any]] = [
        {"name": name, "family": family(name)} | run_contents(folder, _ROOM // len(names), activity)
        for folder, name in zip(distinct.values(), names, strict=True)
    ]
    document = {"versus": versus(runs), "formulas": formulas(runs), "formula": FORMULA.pattern}
    document["written"] = f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"
    for result in (r for run in runs for stage in run["stages"] for r in stage.get("results", ())):
        del result["scores"]
    # A value that is not finite is no JSON, and no "<" may close the script element.
    plain = json.loads(json.dumps(document | {"runs": runs}), parse_constant=lambda _: None)
    data = json.dumps(plain, separators=(",", ":")).replace("<", "\\u003c")
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = Environment(autoescape=True).from_string(_asset("page.html"))
    parts = {"style": _asset("page.css"), "data": data, "script": script, "digest": digest}
    title = ", ".join(names) if len(names) <= 3 else f"{len(names)} runs"
    if len(models := {run["model"] for run in runs}) == 1:
        title += f" · {models.pop()}"
    write_text(out, page.render(title=title.encode(errors="replace").decode(), **parts))
    return out


def _check_replaceable(out: Path) -> None:
    """Only a page may be replaced, and none may take a name that a run would read."""
    held = b"" if not out.exists() else b"?"
    if out.is_file():
        with out.open("rb") as file:
            held = file.read(len(_OPENING))
    is_page = held.lower() in (b"", _OPENING) or (out.is_file() and out.suffix == ".html")
    if not is_page or out.name.lower().endswith(_KEPT_BY_RUNS):
        raise StratagemError(
            f"{out} is not a place for a report, which would replace it. Choose an --out file "
            "that ends in .html."
        )


def _asset(name: str) -> str:
    return files("stratagem.report").joinpath("assets", name).read_text("utf-8")
