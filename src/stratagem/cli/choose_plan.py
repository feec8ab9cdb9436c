"""A person picks, edits or writes the plan. The dialogue is on standard error."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from textwrap import indent

import typer

from stratagem.cli.output import printable
from stratagem.core.errors import StratagemError


def choose_plan(plans: list[str]) -> str:
    for number, plan in enumerate(plans, 1):
        _show(number, plan)
    while True:
        reply = _read(
            "A number executes that plan; e NUMBER edits it, w writes one, q quits: "
        ).lower()
        picked = reply.removeprefix("e").strip() or "1"
        if reply == "q":
            raise typer.Exit
        if reply == "w":
            written = _typed()
        elif reply and picked in map(str, range(1, len(plans) + 1)):
            if not reply.startswith("e"):
                return plans[int(picked) - 1]
            written = _edited(plans[int(picked) - 1])
        else:
            _tell(
                f"Type a number from 1 to {len(plans)}, or w."
                if plans
                else "There is no plan yet; type w."
            )
            continue
        if written:
            plans.append(written)
            _show(len(plans), written)
        else:
            _tell("That plan is empty, so it was not added.")


def _edited(plan: str) -> str:
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not editor:
        return _edited_by_line(plan)
    from stratagem.core.files import read_text

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "plan.txt")
        file.write_text(plan + "\n", "utf-8")
        try:
            subprocess.run([*shlex.split(editor), str(file)], check=True)
        except (OSError, ValueError, subprocess.CalledProcessError) as error:
            _tell(f"The editor failed ({error}).")
            return _edited_by_line(plan)
        return read_text(file).strip()


def _edited_by_line(plan: str) -> str:
    from stratagem.methods.e2c.steps import numbered, parse_steps

    _tell("Enter keeps a step, - removes it, and any other text replaces it.")
    titles = parse_steps(plan) or plan.splitlines()
    steps = [_read(f"{number}. {title}\n> ") or title for number, title in enumerate(titles, 1)]
    steps += _typed("Add steps").splitlines()
    return numbered((parse_steps(step) or [step])[0] for step in steps if step != "-")


def _typed(invitation: str = "Write the steps") -> str:
    _tell(f"{invitation}, one on each line. An empty line ends the plan.")
    return "\n".join(iter(lambda: _read("> "), ""))


def _show(number: int, plan: str) -> None:
    _tell(f"Plan {number}:\n{indent(plan.strip(), '    ')}\n")


def _tell(text: str, end: str = "\n") -> None:
    print(printable(text), end=end, file=sys.stderr, flush=True)


def _read(prompt: str) -> str:
    _tell(prompt, end="")
    if not (line := sys.stdin.readline()):
        raise StratagemError(
            "The input ended before a plan was chosen. Without a terminal, use --plan FILE."
        )
    return line.strip()
