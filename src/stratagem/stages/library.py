"""The library stage: MCTS on seed problems builds the template library."""

import shutil
from collections import Counter
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any, Literal

from stratagem.core import ranks
from stratagem.core.files import Journal, write_text
from stratagem.core.formats import migrate_search
from stratagem.core.problem import Problem, refuse_tools
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.core.tasks import run_sync
from stratagem.methods.kinds import find_kinds
from stratagem.methods.templaterl.build import LibraryBuilder
from stratagem.methods.templaterl.library import Library
from stratagem.methods.templaterl.library_file import load_library, read_library_text, save_library
from stratagem.methods.templaterl.library_watcher import adopted_copy
from stratagem.methods.templaterl.replay import spans_folder
from stratagem.methods.templaterl.retrieval import MOST_RETRIEVAL_TOKENS
from stratagem.methods.templaterl.search_config import SearchConfig
from stratagem.methods.templaterl.validated import CANDIDATES, ValidatedBuilder
from stratagem.models.devices import EngineConfig
from stratagem.stages.base import (
    Artifact,
    Artifacts,
    Data,
    LoadedModel,
    Needs,
    Results,
    Source,
    Stage,
    StageContext,
)
from stratagem.verifiers import Grader


class LibraryStage(Stage, SearchConfig):
    kind: Literal["library"] = "library"
    file: str | None = None
    """Take this library in place of a search."""
    examples: Source = None
    """Worked examples to induce actions from; by default the seed problems' solutions."""

    def needs(self, made: Set[Artifact]) -> Needs:
        if self.file:
            return Needs(makes={"library"}, model=False)
        data = {"data": Data(answers=self.needs_answers)}
        if self.examples is not None:
            data["examples"] = Data(self.examples, answers=False, replies=True)
        return Needs(data=data, seeds=self.seeds, makes={"library"})

    def check(
        self, name: str, made: Set[Artifact], prompter: Prompter, engine: EngineConfig
    ) -> None:
        if self.file:
            load_library(Path(self.file))

    def most_tokens(self, prompt: PromptFormat, problems: Sequence[Problem]) -> int:
        validating = bool(self.validation) * (1 + CANDIDATES) * prompt.most_tokens
        total = len(problems) * (validating + MOST_RETRIEVAL_TOKENS)
        if self.tree == "kind":
            kinds = len(find_kinds(problems) if self.induce else {each.kind for each in problems})
            total += len(problems) * self.induce * prompt.most_tokens
            return total + kinds * self.iterations * self.children * prompt.most_tokens
        # An iteration expands a node, and votes along one path.
        step = min(max(action.max_tokens for action in self.actions.values()), prompt.max_tokens)
        path = min((self.depth - 1) * step, prompt.max_tokens)
        vote = prompt.answer_tokens if prompt.answer_cue else prompt.max_tokens
        iteration = self.children * step + path + self.depth * self.votes * vote
        return total + len(problems) * self.iterations * iteration

    def run(self, context: StageContext, inputs: Artifacts) -> Results:
        out, journal = inputs.library, context.folder / "search.jsonl"
        if file := self.file:
            ranks.on_rank_zero(lambda: copy_library(Path(file), out))
        else:
            with inputs.model.load() as model:
                examples = inputs.problems.get("examples", ())
                built = search(
                    model, inputs.seeds, self, context.grader, context.seed, journal, examples
                )
            ranks.on_rank_zero(lambda: save_library(built, out))
        library = load_library(out)
        return {
            "library": out.name,
            "search": f"{context.folder.name}/{journal.name}",
            "templates": len(library.templates),
            **(library.search.model_dump(exclude={"model"}) if library.search else {}),
        }


def search(
    model: LoadedModel,
    seeds: Sequence[Problem],
    config: SearchConfig,
    grader: Grader,
    seed: int,
    journal: Path,
    examples: Sequence[Problem] = (),
) -> Library:
    refuse_tools(seeds, "A search for templates")
    plain = LibraryBuilder(model.engine, model.prompter, grader, config, seed)
    builder = ValidatedBuilder(plain, examples) if config.validation else plain
    library = run_sync(builder.build(seeds, model.name, journal, model.conditions))
    ranks.on_rank_zero(lambda: shutil.rmtree(spans_folder(journal), ignore_errors=True))
    return library


def read_search_rollouts(inputs: Artifacts, prompter: Prompter) -> list[dict[str, Any]]:
    """The correct rollouts that the run's search by kind has stored."""
    counts = Counter(problem.question for problem in inputs.seeds)
    ids = {each.question: each.id for each in inputs.seeds if counts[each.question] == 1}
    records = (
        migrate_search(record, ids, lambda text: prompter.inject(text, "action").ids)
        for journal in inputs.files("search")
        for record in Journal(journal)
    )
    # A later record of a kind replaces one from other settings.
    kinds = {record["kind"]: record["rollouts"] for record in records if "rollouts" in record}
    return [rollout for rollouts in kinds.values() for rollout in rollouts]


def copy_library(source: Path, out: Path) -> None:
    """Copy a library into the run as text, which keeps its comments."""
    for copy in (adopted_copy(out), out):
        write_text(copy, read_library_text(source))
