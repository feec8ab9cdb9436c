"""Writes each search's right rollouts beside its library, for guidance.toml's SFT control:

python -m experiments.right_paths
"""

import json
from pathlib import Path
from typing import Any

from stratagem.core.files import Journal


def right_paths(run: Path) -> list[dict[str, Any]]:
    """One for each problem. That of the kind's validated template is preferred."""
    found = {}
    for record in Journal(run / "library" / "search.jsonl"):
        best = {">".join(template["actions"]) for template in record["templates"]}
        for rollout in sorted(record["rollouts"], key=lambda each: each["template"] in best):
            question, response = rollout["question"], [s["text"] for s in rollout["spans"][1:]]
            found[question] = {"question": question, "solution": "".join(response)}
    return list(found.values())


if __name__ == "__main__":
    for run in sorted(Path("runs/search/searched").glob("seed-*")):
        lines = (json.dumps(path) + "\n" for path in right_paths(run))
        (run / "paths.jsonl").write_text("".join(lines), "utf-8")
