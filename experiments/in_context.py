"""Writes problems with their kind's worked examples as earlier turns, for the controls of `teach`:

python -m experiments.in_context PROBLEMS EXAMPLES OUT.jsonl
"""

import json
import sys
from pathlib import Path

import stratagem
from stratagem.core.wording import worded

if __name__ == "__main__":
    problems, examples = map(stratagem.load_problems, sys.argv[1:3])
    instruction = worded("final-answer")
    with Path(sys.argv[3]).open("w", encoding="utf-8") as out:
        for problem in problems:
            own = (each for each in examples if each.kind == problem.kind)
            history = [[f"{each.question}\n\n{instruction}", each.solution] for each in own]
            row = {"question": problem.question, "answer": problem.answer, "kind": problem.kind}
            print(json.dumps(row | {"history": history}), file=out)
