"""Proposes actions: openings taken from the model's right answers, or written by another model."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from stratagem.core.problem import Problem
from stratagem.core.seeds import derive_seed, fingerprint
from stratagem.core.tasks import all_of
from stratagem.core.wording import request
from stratagem.methods.templaterl.actions import Action
from stratagem.methods.templaterl.trials import Trial, Trials
from stratagem.methods.writer import Writer

_SAMPLES_FOR_EACH_OPENING = 12
_PROPOSAL_TOKENS = 40
_FEWEST_WORDS, _MOST_WORDS = 2, 24
# Function words and instructions are short, or common to a kind's questions.
_TELLING_WORD = re.compile(r"[^\W\d_]{4,}")


def most_sampled(count: int, rollout_tokens: int) -> int:
    return count * _SAMPLES_FOR_EACH_OPENING * max(rollout_tokens, _PROPOSAL_TOKENS)


async def discover(
    problems: Sequence[Problem], trials: Trials, count: int, proposer: Writer | None
) -> dict[str, Action]:
    """At most `count` actions for problems of one kind, each an opening and the whole solution."""
    numbers = range(count * _SAMPLES_FOR_EACH_OPENING)
    asked = [problems[number % len(problems)] for number in numbers]
    if proposer:
        seeds = (derive_seed(trials.seed, "propose", number) for number in numbers)
        texts = await all_of(map(_propose, [proposer] * len(asked), asked, seeds))
        scored = [(problem, text, 1.0) for problem, text in zip(asked, texts, strict=True)]
    else:
        # Numbered below 0, apart from every other trial of these problems.
        tried = await all_of(trials.one(p, (), -1 - n) for n, p in enumerate(asked))
        scored = [(t.trajectory.problem, t.trajectory.work, float(t.correct)) for t in tried]
    return as_actions(best_openings(scored, problems, count), trials.writer)


def own_opening(unguided: Sequence[Trial], writer: Writer) -> dict[str, Action]:
    """The action that begins as the best of these rollouts did, if any was right."""
    scored = [(t.trajectory.problem, t.trajectory.work, float(t.correct)) for t in unguided]
    return as_actions(best_openings(scored, [each[0] for each in scored], 1), writer)


def as_actions(openings: Iterable[str], writer: Writer) -> dict[str, Action]:
    cap = writer.prompter.format.max_tokens
    return {
        f"open-{fingerprint(text)[:6]}": Action(prompt=text, max_tokens=cap, ends=True)
        for text in openings
    }


def best_openings(
    scored: Iterable[tuple[Problem, str, float]], problems: Sequence[Problem], count: int
) -> list[str]:
    """The openings of these texts with the best mean score. None is the start of another."""
    seen = Counter(word for each in problems for word in _telling_words(each.question))
    scores: dict[str, list[float]] = {}
    for problem, text, score in scored:
        own = {word for word in _telling_words(problem.question) if 2 * seen[word] <= len(problems)}
        if found := opening(text, own):
            scores.setdefault(found, []).append(score)
    chosen: list[str] = []
    for text in sorted(scores, key=lambda t: (-sum(scores[t]) / (len(scores[t]) + 1), -len(t))):
        if any(scores[text]) and not any(c.startswith(text) or text.startswith(c) for c in chosen):
            chosen.append(text)
    return chosen[:count]


def opening(text: str, own_words: set[str]) -> str:
    """The first line of `text`, up to the first number, formula or word of its own problem."""
    words: list[str] = []
    for word in text.strip().partition("\n")[0].split()[:_MOST_WORDS]:
        if re.search(r"[\d\\$=]", word) or _telling_words(word) & own_words:
            break
        words.append(word)
    return " ".join(words) if len(words) >= _FEWEST_WORDS else ""


def _telling_words(text: str) -> set[str]:
    return set(_TELLING_WORD.findall(text.casefold()))


async def _propose(proposer: Writer, problem: Problem, seed: int) -> str:
    asked = request("propose-opening", question=problem.statement())
    return (await proposer.ask(asked, "mining", _PROPOSAL_TOKENS, seed)).text.strip().strip('"')
