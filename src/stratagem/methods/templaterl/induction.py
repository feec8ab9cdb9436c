"""Induces actions from right solutions. An action is an opening that lines of several solutions
share, and its step is the rest of that line."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, combinations, product, takewhile
from typing import NamedTuple

from stratagem.methods.templaterl.actions import Action
from stratagem.methods.templaterl.slots import NUMBER, read_slots
from stratagem.verifiers import extract_answer

REST = "rest"
"""The action that leaves the remaining steps to the model."""

_PIECE = re.compile(rf"(\s*)({NUMBER.pattern}|[^\W\d]+|\S)")
_MOST_SOLUTIONS, _MOST_LINES, _MOST_PIECES = 8, 12, 24
_MOST_FROM_A_SOURCE = 3
_LINE_TOKENS = 64

Line = Sequence[tuple[str, ...]]
"""For each word, number or sign, the ways to write it in a prompt: as itself, and then as slots."""
Opening = tuple[str, ...]


class Solution(NamedTuple):
    question: str
    text: str


def induce_actions(sources: Sequence[Sequence[Solution]], label: str) -> dict[str, Action]:
    """The actions of one kind of problem, whose names end in `label`; none if no step recurs.

    A source is solutions by one author. An action may follow those that come one or two before it
    in any solution, so a search can skip a step, and join parts of different solutions.
    """
    read = [[list(_read_lines(each)) for each in own[:_MOST_SOLUTIONS]] for own in sources]
    openings = list(dict.fromkeys(chain(*map(_find_openings, read))))
    names = {each: _name(each, f"{label}-{at}") for at, each in enumerate(openings, 1)}
    before = defaultdict[Opening, set[str]](set)
    for lines in chain(*read):
        path = [""]
        for found in filter(None, (_match(line, openings) for line in lines)):
            before[found].update(path[-2:] if path[1:] else path)
            path.append(names[found])
    actions = {
        names[each]: Action(
            prompt="".join(each),
            max_tokens=_LINE_TOKENS,
            stop=("\n",),
            can_open="" in earlier and "<last number>" not in "".join(each),
            after=tuple(sorted(earlier - {""})),
        )
        for each, earlier in before.items()
    }
    if not any(each.can_open for each in actions.values()):
        return {}
    return actions | {REST: Action(prompt="", max_tokens=1500, can_open=False, ends=True)}


def _read_lines(solution: Solution) -> Iterator[Line]:
    """The lines before the answer."""
    lines = [line.strip() for line in solution.text.splitlines() if line.strip()][:_MOST_LINES]
    for at, line in enumerate(takewhile(lambda each: extract_answer(each) is None, lines)):
        slots = read_slots(solution.question, "\n".join(lines[:at]))
        yield [
            (space + text, *(space + slot for slot, own in slots.items() if _is_equal(own, text)))
            for space, text in _PIECE.findall(line)[:_MOST_PIECES]
        ]


def _is_equal(number: str, text: str) -> bool:
    return number.removesuffix(".0") == text.removesuffix(".0")


def _find_openings(solutions: Sequence[Sequence[Line]]) -> list[Opening]:
    """Those that at least two solutions and half of all have, the commonest and longest first."""
    pairs = (product(first, second) for first, second in combinations(solutions, 2))
    shared = dict.fromkeys(filter(None, (_share(*pair) for pair in chain(*pairs))))
    support = {
        opening: sum(any(_begins(line, opening) for line in lines) for lines in solutions)
        for opening in shared
    }
    kept: list[Opening] = []
    for opening in sorted(shared, key=lambda each: (-support[each], -len(each))):
        is_new = not any(all(map(str.__eq__, opening, other)) for other in kept)
        if is_new and 2 * support[opening] >= len(solutions):
            kept.append(opening)
    return kept[:_MOST_FROM_A_SOURCE]


def _share(first: Line, second: Line) -> Opening:
    """What two lines begin with. It ends in no number, as the model would go on with its digits."""
    common = ([way for way in a if way in b] for a, b in zip(first, second, strict=False))
    pieces = [ways[0] for ways in takewhile(bool, common)]
    while pieces and re.search(r"\d|<last number>", pieces[-1]):
        pieces.pop()
    # One word steers nothing, and nor does the number of a list's item.
    is_bare = len(pieces) < 2 or not re.search(r"[^\d\s.)*#:-]", "".join(pieces))
    return () if is_bare else tuple(pieces)


def _begins(line: Line, opening: Opening) -> bool:
    return len(line) >= len(opening) and all(map(tuple.__contains__, line, opening))


def _match(line: Line, openings: Sequence[Opening]) -> Opening:
    return max((each for each in openings if _begins(line, each)), key=len, default=())


def _name(opening: Opening, ending: str) -> str:
    words = [each.strip().lower() for each in opening if each.strip().isalpha()]
    return "-".join([*(words[:3] or ["calculate"]), ending])
