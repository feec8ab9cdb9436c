"""EF-SFT against full SFT. A model learns plans for six of the eight tasks, and is then adapted to
the other two. RUN is a run of `teach --plans` on all eight, whose examples both steps learn from:

python -m experiments.eight_adaptation RUN TRAIN TEST OUT
"""

import sys
from pathlib import Path
from typing import Any

import stratagem
from stratagem.core.files import Journal
from stratagem.core.wording import worded

# The two on which `teach` gains most, so that there is something to learn.
NEW = ("count_bits", "simple_geometry")
WRITER = "HuggingFaceTB/SmolLM3-3B"
SFT = {"kind": "sft", "batch": 8, "epochs": 2, "lr": 3e-4, "lora": {"rank": 16}, "keep": "last"}
SFT |= {"final_checkpoints": 0}


def train(model: str, test: str, out: Path, **stages: Any) -> dict[str, Any]:
    prompt = {"instruction": worded("final-answer"), "max_tokens": 256}
    recipe = {"model": model, "data": {"eval": test}, "prompt": prompt, "stages": stages}
    return dict(stratagem.run(recipe, out)["stages"])


def main(run: Path, problems: str, test: str, out: Path) -> None:
    kinds = {each.question: each.kind for each in stratagem.load_problems(problems)}
    rows = [
        {key: row[key] for key in ("question", "answer", "solution", "plan", "execution")}
        for row in Journal(run / "routes" / "examples.jsonl")
    ]
    old, new = ([r for r in rows if (kinds[r["question"]] in NEW) == flag] for flag in (0, 1))
    base, after = "ibm-granite/granite-4.0-350m", {"kind": "eval"}
    train(base, test, out / "six", sft=SFT | {"data": old}, after=after)

    # Plans are all that EF-SFT learns from, so a stronger model writes them.
    distil = {"kind": "synthesis", "data": new, "writer": WRITER, "mode": "summary"}
    train(base, test, out / "plans", plans=distil | {"temperature": 0, "plan_tokens": 96})
    adapt = SFT | {"data": str(out / "plans" / "plans" / "examples.jsonl"), "batch": 4}
    adapt |= {"alpha": 0.1, "base_data": old}

    def arm(name: str, **keys: Any) -> int:
        stages = train(str(out / "six"), test, out / name, sft=adapt | keys, after=after)
        return int(stages["sft"]["trained_tokens"])

    plans_alone, whole = arm("ef-sft", target="plans_only"), arm("full")
    arm("full-equal", epochs=SFT["epochs"] * plans_alone / whole)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:4], Path(sys.argv[4]))
