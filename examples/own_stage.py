"""A new kind of stage: lists the problems whose gold answer may be wrong, before RL rewards it."""

import asyncio
import csv
from collections import Counter

import stratagem


class FindSuspectGolds(stratagem.Stage):
    """A gold is suspect if no sample matches it, and most of them agree on another answer."""

    samples: int = 8

    def needs(self, made):
        """The run loads and checks this before any stage starts. `Data()` is data.train."""
        return stratagem.Needs(data={"data": stratagem.Data()})

    def run(self, context, inputs):
        """What it returns goes into summary.json, and a resumed run does not repeat it."""

        async def sample(problem, writer, seed):
            written = await writer.step(writer.start(problem), seed)
            return await stratagem.roll_out(problem, writer.finish(written, seed), context.grader)

        async def doubt(problem, writer):
            seeds = range(context.seed, context.seed + self.samples)
            rollouts = await asyncio.gather(*(sample(problem, writer, seed) for seed in seeds))
            [(answer, votes)] = Counter(each.verdict.extracted for each in rollouts).most_common(1)
            if answer and 2 * votes > self.samples and not any(each.correct for each in rollouts):
                return problem.question, problem.answer, answer

        async def doubt_all(writer):
            return await asyncio.gather(*(doubt(p, writer) for p in inputs.problems["data"]))

        with inputs.model.load() as model:
            suspects = list(filter(None, asyncio.run(doubt_all(model.writer(temperature=0.7)))))
        with (context.folder / "suspects.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("question", "gold", "model's answer"), *suspects])
        return {"suspects": len(suspects)}


rows = [{"question": f"What is {n} + 1?", "answer": n + 1} for n in range(1, 9)]
rows.append({"question": "What is 2 + 2?", "answer": 5})
recipe = {
    "model": "ibm-granite/granite-4.0-350m",
    "data": {"train": rows},
    "prompt": {"max_tokens": 48},
    # In a TOML recipe, write kind = "module:FindSuspectGolds".
    "stages": {"golds": {"kind": FindSuspectGolds}},
}
found = stratagem.run(recipe, "runs/golds")["stages"]["golds"]
print(f"Suspect golds: {found['suspects']}. See runs/golds/golds/suspects.csv.")
