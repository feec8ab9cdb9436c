"""Updates a library from rollouts: outcome counts, and new templates (TemplateRL, Section 3.3)."""

from typing import Any

from stratagem.core.trajectory import Trajectory
from stratagem.methods.kinds import shorten_question
from stratagem.methods.templaterl import mining
from stratagem.methods.templaterl.changes import Observation, add_mined, record_outcomes
from stratagem.methods.templaterl.library import Library, Provenance
from stratagem.methods.templaterl.pcc import PCCEstimator
from stratagem.methods.templaterl.retrieval import RetrievalConfig
from stratagem.methods.writer import Writer, final_answer

_LONGEST_EXAMPLE = 4000


class LibraryUpdater:
    def __init__(self, library: Library, config: RetrievalConfig) -> None:
        self.library, self.config = library, config
        self.pcc = PCCEstimator(library.pcc)
        self.unparsed_mining = 0

    async def observe(
        self, trajectory: Trajectory, correct: bool, writer: Writer | None, miner: Writer | None
    ) -> Observation:
        """Record a rollout's outcome, and mine its actions if `correct`. No gold answer is read."""
        problem = trajectory.problem
        pcc = await self.pcc.of(problem, writer)
        seen: Observation = {"template": trajectory.template, "correct": correct, "pcc": pcc}
        if correct and self.config.growth:
            actions, mined = self.library.actions, None
            if self.config.growth == "model" and miner:
                mined = await mining.by_model(actions, trajectory.plan or trajectory.work, miner)
                seen["unparsed"] = mined is None
            seen["mined"] = mined = mined or mining.by_keywords(actions, trajectory)
            seen["subquestions"] = await self.pcc.of(problem, writer, "subquestions")
            seen["question"] = shorten_question(problem.question)
            is_new = all(template.actions != mined for template in self.library.templates)
            if is_new and len(trajectory.response) <= _LONGEST_EXAMPLE:
                answer = final_answer(trajectory) or ""
                seen["example"] = {"response": trajectory.response, "answer": answer}
        return seen | {"counts": self.pcc.replies_to(problem)}

    def learn(self, observations: list[Observation], origin: Provenance) -> None:
        for each in observations:
            self.pcc.replies.update(each["counts"])
            self.unparsed_mining += each.get("unparsed", False)
        # Only training changes the policy, so only then do old outcomes go stale.
        self.library = record_outcomes(
            self.library, observations, self.config.fade if origin == "training" else 1
        )
        if self.config.growth:
            self.library = add_mined(self.library, observations, origin, self.config.max_templates)

    def state(self) -> dict[str, Any]:
        library = self.library.model_dump(mode="json", exclude_defaults=True)
        return {"library": library, "counts": self.pcc.replies, "unparsed": self.unparsed_mining}

    def restore(self, state: dict[str, Any]) -> None:
        self.library = Library.model_validate(state["library"])
        self.pcc.estimator, self.pcc.replies = self.library.pcc, state["counts"]
        self.unparsed_mining = state["unparsed"]

    def metrics(self) -> dict[str, float]:
        return {
            "library_size": len(self.library.templates),
            **({"unparsed_pcc": self.pcc.unparsed} if self.library.pcc == "model" else {}),
            **({"unparsed_mining": self.unparsed_mining} if self.config.growth == "model" else {}),
        }
