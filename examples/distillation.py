"""Distillation: a teacher model solves the training problems, and SFT teaches its right replies."""

import asyncio
import json
from random import Random

import stratagem


class Distil(stratagem.Stage):
    teacher: str  # Each field is a key in a recipe.
    tries: int = 4
    temperature: float = 0.7

    def needs(self, made):
        # Without `makes`, the SFT stage would look for solutions in data.train.
        data = {"data": stratagem.Data()}
        return stratagem.Needs(data=data, model=self.teacher, makes={"examples"})

    def run(self, context, inputs):
        async def solve(problem, writer):
            """The first right reply that ends by itself, as a row to teach."""
            seeds = Random(f"{context.seed} {problem.question}")
            for _ in range(self.tries):
                writing = writer.step(writer.start(problem), seeds.getrandbits(32))
                rollout = await stratagem.roll_out(problem, writing, context.grader)
                if rollout.correct and not rollout.trajectory.truncated:
                    row = {"question": problem.question, "answer": problem.answer}
                    return row | {"solution": rollout.trajectory.response}

        async def solve_all(writer):
            # The engine batches the requests that are waiting. Held-out problems are not here.
            return await asyncio.gather(*(solve(p, writer) for p in inputs.problems["data"]))

        with inputs.model.load_helper(self.teacher, alone=True) as teacher:
            rows = list(filter(None, asyncio.run(solve_all(teacher.writer(self.temperature)))))
        if not rows:
            raise stratagem.StratagemError("The teacher solved nothing. Choose a stronger one.")
        file = context.folder / "examples.jsonl"
        file.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
        return {"examples": f"{context.folder.name}/{file.name}", "solved": len(rows)}


recipe = {
    "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "data": {
        "train": "arithmetic::difficulty=1,count=240",
        "eval": "arithmetic::difficulty=1,count=60,split=test",
    },
    "prompt": {"max_tokens": 160},
    "stages": {
        "before": {"kind": "eval"},
        "teacher": {"kind": Distil, "teacher": "ibm-granite/granite-4.0-350m"},
        "sft": {"kind": "sft", "target": "solutions", "batch": 8, "lr": 1e-4},
        "after": {"kind": "eval"},
    },
}
summary = stratagem.run(recipe, "runs/distilled")
print(*summary["outcome"]["validation"], summary["outcome"]["verdict"], sep="\n")
