"""Runs data synthesis over many problems, and writes the file of SFT examples."""

import json
import logging
from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from stratagem.core import ranks
from stratagem.core.errors import StratagemError
from stratagem.core.files import write_text
from stratagem.core.formats import FORMAT, settings_key
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.core.worklog import Record, Worklog
from stratagem.methods.e2c.examples import PlanExample
from stratagem.methods.e2c.synthesis import FROM_DATA, REASONS, Synthesis, SynthesisConfig
from stratagem.methods.writer import Writer
from stratagem.verifiers import Grader
from stratagem.verifiers.custom import verification, verified_alike

logger = logging.getLogger(__name__)

EXAMPLES = "examples.jsonl"


@dataclass
class Synthesizer:
    """Stores each attempt in `folder`, and reuses it under the same settings."""

    writer: Writer | None
    conditions: object
    """What identifies the writer: its weights or name, so that an endpoint's URL may change."""
    grader: Grader
    seed: int
    folder: Path
    at_once: int
    used: dict[tuple[str, str], Record] = field(default_factory=dict, init=False)

    @property
    def journal(self) -> Path:
        return self.folder / "attempts.jsonl"

    async def attempt(self, problems: Sequence[Problem], config: SynthesisConfig) -> list[Record]:
        """A record for each problem."""
        keys = config.model_dump(exclude={"problems", "data", "writer"})
        log, settings = Worklog(self.journal), settings_key(self.conditions, keys)
        records = {each["key"]: each for each in log.stored() if each["settings"] == settings}
        keyed = {PlanExample.of(problem).key: problem for problem in problems}
        writer = None if config.writer == FROM_DATA else self.writer

        async def attempt(key: str) -> None:
            written = await Synthesis(keyed[key], writer, self.grader, config, self.seed).run()
            log.add({"key": key, "settings": settings, **verification(keyed[key]), **written})

        remaining = [
            key
            for key, problem in keyed.items()
            if not (key in records and verified_alike(records[key], problem))
        ]
        for record in await log.complete(self.folder.name, remaining, attempt, self.at_once):
            records[record["key"]] = record
        self.used |= {(settings, key): records[key] for key in keyed}
        return [records[PlanExample.of(problem).key] for problem in problems]


def write_examples(
    problems: Sequence[Problem],
    attempts: Sequence[Record],
    synthesizer: Synthesizer,
    prompter: Prompter,
) -> dict[str, Any]:
    """Write the attempts that were kept as SFT examples. Returns the stage's figures."""
    folder = synthesizer.folder
    kept = [(p, each) for p, each in zip(problems, attempts, strict=True) if not each["dropped"]]
    dropped = dict(Counter(each["dropped"] for each in attempts if each["dropped"]).most_common())
    reasons = "; ".join(f"for {count}, {REASONS[reason]}" for reason, count in dropped.items())
    if not kept:
        raise StratagemError(
            f"Synthesis kept none of {len(problems)} problems: {reasons}. Every attempt is in "
            f"{synthesizer.journal}. Use a stronger writer or easier problems, or raise "
            "plan_tokens. After a finished stage, a higher prompt.max_tokens needs a new --out "
            "folder."
        )
    logger.info("Kept %d of %d%s.", len(kept), len(problems), f": {reasons}" if reasons else "")
    lines = (json.dumps(_line(problem, record, prompter)) + "\n" for problem, record in kept)
    ranks.on_rank_zero(lambda: write_text(folder / EXAMPLES, "".join(lines)))
    return {
        "examples": f"{folder.name}/{EXAMPLES}",
        "problems": len(problems),
        "kept": len(kept),
        "yield": len(kept) / len(problems),
        "dropped": dropped,
        "adherence": _adherence(attempts),
        "adherence_kept": _adherence([record for _, record in kept]),
        "sampled_tokens": sum(each["sampled_tokens"] for each in synthesizer.used.values()),
    }


def _line(problem: Problem, record: Record, prompter: Prompter) -> dict[str, Any]:
    example = PlanExample(problem, record["plan"], record["execution"])
    pieces = example.pieces(plan_only=not example.execution)
    reply = {"role": "assistant", "content": "".join(text for _, text in pieces)}
    return {
        "format": FORMAT,
        "id": problem.id,
        "question": problem.question,
        **({"choices": problem.choices} if problem.choices else {}),
        **({"system_prompt": problem.system} if problem.system else {}),
        **({"images": list(map(_stored, problem.images))} if problem.images else {}),
        "answer": problem.answer,
        **{key: record[key] for key in ("solution", "plan", "execution")},
        "messages": [*prompter.messages(problem), reply],
    }


def _stored(image: str | bytes) -> str:
    return image if isinstance(image, str) else f"data:image/*;base64,{b64encode(image).decode()}"


def _adherence(records: Sequence[Record]) -> float | None:
    found = [record["adherence"] for record in records if record["adherence"] is not None]
    return fmean(found) if found else None
