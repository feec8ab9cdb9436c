"""Problem sources, loaded and audited before any work starts."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.core.images import read_images
from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.data import Audit, audit, expand_sources
from stratagem.data.load import Reading, is_built_in, read_source
from stratagem.data.options import split_source
from stratagem.data.verification import VerifierOptions
from stratagem.stages.base import IN_MEMORY, describe_source
from stratagem.verifiers import Grader

logger = logging.getLogger(__name__)


def check_images(
    problems: Iterable[Problem], prompter: Prompter, source: str = "The question"
) -> None:
    for problem in (problem for problem in problems if problem.images):
        if not prompter.sees:
            raise StratagemError(
                f"{problem.place or source} has an image, and this model is given text only. Use "
                "a SmolVLM or Qwen2.5-VL model, or add ::images=none to the source."
            )
        read_images(problem.images, problem.place or source)


def _check_tools_run(problems: Iterable[Problem], source: str) -> None:
    """An episode ends at a call that nothing runs, and only a verifier could grade that."""
    if any(p.tools and not (p.tools.is_runnable or p.verifier) for p in problems):
        raise StratagemError(
            f"{source} describes tools, and nothing runs them. Add ::tools=module:name, or a "
            "::verifier that checks the call."
        )


def is_own_task(source: Any) -> bool:
    """Whether a source holds the user's own problems, and not only benchmarks or generators."""
    described = describe_source(source) or []
    names = described if isinstance(described, list) else [described]
    return not all(is_built_in(name) for entry in names for name in expand_sources(entry))


class Sources:
    def __init__(
        self,
        prompter: Prompter,
        grader: Grader,
        seed: int,
        options: Mapping[str, Any] | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        """`options` are given to every source. `defaults` say how answers are verified, for the
        user's own sources that do not say so themselves."""
        self.options, self.defaults = options or {}, defaults or {}
        self.prompter, self.grader, self.seed = prompter, grader, seed

    def for_evaluation(self, source: Any, own_prompt: bool = False) -> dict[str, Audit]:
        """With `own_prompt`, benchmarks and generators are not given the run's instruction."""
        loaded = self._load(source, own_prompt=own_prompt)
        return {name: self._audit(name, found) for name, found in loaded.items()}

    def for_training(
        self,
        source: Any,
        held_out: Iterable[Problem] = (),
        need_answers: bool = True,
        quiet: bool = False,
    ) -> Audit:
        """Load training problems. Several sources are joined, and audited as one."""
        loaded = self._load(source)
        problems = [
            replace(problem, id=f"{name}/{problem.id}") if len(loaded) > 1 else problem
            for name, found in loaded.items()
            for problem in found.problems
        ]
        repeats = sum(found.repeats for found in loaded.values())
        joined = Reading(problems, repeats=repeats, revision=_revisions(loaded.values()))
        return self._audit(", ".join(loaded), joined, held_out, need_answers, quiet)

    def for_teaching(self, source: Any, held_out: Iterable[Problem]) -> Audit:
        """Load SFT data: like `for_training`, but a question may recur with other replies."""
        loaded = self._load(source, skip_repeats=False).values()
        problems = [problem for found in loaded for problem in found.problems]
        firsts = list({problem.key: problem for problem in reversed(problems)}.values())[::-1]
        joined = Reading(firsts, revision=_revisions(loaded))
        found = self._audit(str(describe_source(source)), joined, held_out, need_answers=False)
        usable = {problem.key for problem in found.kept}
        kept = [problem for problem in problems if problem.key in usable]
        return replace(found, kept=kept, total=found.total + len(kept) - len(usable))

    def _load(
        self, source: Any, skip_repeats: bool = True, own_prompt: bool = False
    ) -> dict[str, Reading]:
        described = describe_source(source)
        if source is None or (isinstance(source, str) and source in ("", IN_MEMORY)):
            raise StratagemError(f"The data source is {source or 'empty'}. Name a file instead.")
        if described == IN_MEMORY:
            return {IN_MEMORY: self._read(source, skip_repeats, own_prompt)}
        listed = described if isinstance(described, list) else [str(described)]
        names = [name for entry in listed for name in expand_sources(entry)]
        return {name: self._read(name, skip_repeats, own_prompt) for name in names}

    def _read(self, source: Any, skip_repeats: bool, own_prompt: bool) -> Reading:
        written, options = split_source(source)[1] if isinstance(source, str) else {}, self.options
        says_how = (written.keys() | options.keys()) & VerifierOptions.model_fields.keys()
        if self.defaults and not says_how and is_own_task(source):
            if self.defaults.get("verifier") == IN_MEMORY:
                raise StratagemError(
                    "The model was trained with a verifier that is not loaded here. Name it with "
                    "::verifier=module:name, or choose a built-in one with ::answer_type."
                )
            options = {**self.defaults, **options}
        return read_source(source, self.seed, options, skip_repeats, own_prompt=own_prompt)

    def _audit(
        self,
        name: str,
        reading: Reading,
        held_out: Iterable[Problem] = (),
        need_answers: bool = True,
        quiet: bool = False,
    ) -> Audit:
        check_images(reading.problems, self.prompter, name)
        if need_answers:
            _check_tools_run(reading.problems, name)
        found = audit(
            reading.problems,
            gradable=self.grader.gradable,
            too_long=self.prompter.too_long,
            held_out=held_out,
            need_answers=need_answers,
            unread_repeats=reading.repeats,
        )
        if not found.kept:
            raise StratagemError(
                f"{name} has no usable problem. {' '.join(found.messages())} Correct those rows, "
                "or choose other data."
            )
        for message in () if quiet else found.messages():
            logger.warning("%s Left out.", message)
        return replace(found, revision=reading.revision)


def _revisions(readings: Iterable[Reading]) -> str | None:
    return ", ".join(filter(None, (reading.revision for reading in readings))) or None
