"""Induces actions from right solutions. An action is an opening that lines of several solutions
share, and its step is the rest of that line."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, combinations, product, takewhile
from typing import NamedTuple

from stratagem.methods.templaterl.actions import Action
from stratagem.methods.templaterl.slots import LAST, NUMBER, SIGN, advance_slots, read_slots
from stratagem.verifiers import extract_answer

REST = "rest"
"""The action that leaves the remaining steps to the model."""

_PIECE = re.compile(rf"(\s*)(?:({SIGN})?({NUMBER})|([^\W\d]+|\S))")
_MOST_SOLUTIONS, _MOST_LINES, _MOST_PIECES = 8, 12, 24
_MOST_FROM_A_SOURCE = 3

Line = Sequence[tuple[str, ...]]
"""For each word, number or sign, the ways to write it in a prompt: as itself, and then as slots."""
Opening = tuple[str, ...]


class Solution(NamedTuple):
    question: str
    text: str


class Induced(NamedTuple):
    actions: dict[str, Action]
    routes: list[tuple[str, ...]]
    """The longest sequence of them that each source shows."""


def induce_actions(sources: Sequence[Sequence[Solution]], label: str) -> Induced:
    """The actions of one kind of problem, whose names end in `label`; none if no step recurs.

    A source is solutions by one author. An action may follow those that come one or two before it
    in any solution, so a search can skip a step, and join parts of different solutions.
    """
    read = [[list(_read_lines(each)) for each in own[:_MOST_SOLUTIONS]] for own in sources]
    openings = list(dict.fromkeys(chain(*map(_find_openings, read))))
    names = {each: _name(each, f"{label}-{at}") for at, each in enumerate(openings, 1)}
    before, steps = defaultdict[Opening, set[str]](set), defaultdict[Opening, list[Line]](list)

    def follow(lines: Sequence[Line]) -> tuple[str, ...]:
        path: list[str] = []
        for line in lines:
            if (found := _match(line, openings)) and (path or LAST not in "".join(found)):
                before[found].update(path[-2:] or [""])
                steps[found].append(line[len(found) :])
                path.append(names[found])
        # After a solution's last step, the model would only make up another.
        return (*path, REST) if path and not found else tuple(path)

    routes = [max(map(follow, own), key=len, default=()) for own in read]
    actions = {names[each]: _make_action(each, steps[each], before[each]) for each in before}
    rest = Action(prompt="", max_tokens=1500, can_open=False, ends=True)
    return Induced(actions and actions | {REST: rest}, list(filter(None, routes)))


def _make_action(opening: Opening, steps: Sequence[Line], before: set[str]) -> Action:
    """Its step ends with the line or, where the solutions' steps are one sentence, with that. A
    model that is left to go on gives the answer at once."""
    is_sentence = not any(piece[0] == "." for step in steps for piece in step[:-1])
    return Action(
        prompt="".join(opening),
        max_tokens=4 * max(map(len, steps)) + 4,
        stop=("\n", ".") if is_sentence else ("\n",),
        can_open="" in before,
        after=tuple(sorted(before - {""})),
    )


def _read_lines(solution: Solution) -> Iterator[Line]:
    """The lines before the answer."""
    lines = [line.strip() for line in solution.text.splitlines() if line.strip()][:_MOST_LINES]
    for at, line in enumerate(takewhile(lambda each: extract_answer(each) is None, lines)):
        slots = read_slots(solution.question, "\n".join(lines[:at]))
        yield [_read_piece(piece, slots) for piece in _PIECE.findall(line)]


def _read_piece(piece: Sequence[str], slots: Mapping[str, str]) -> tuple[str, ...]:
    space, sign, number, other = piece

    def holding(text: str) -> Iterator[str]:
        return (s for s, own in slots.items() if own.removesuffix(".0") == text.removesuffix(".0"))

    terms = holding(sign + number) if sign else ()
    ways = (sign + number + other, *terms, *(sign + slot for slot in holding(number)))
    return tuple(space + way for way in ways)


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
    kept = kept[:_MOST_FROM_A_SOURCE]
    # A step that is repeated for each number goes on as far as any solution takes it.
    for opening in kept:
        following = tuple(map(advance_slots, opening))
        if following not in kept and any(_begins(line, following) for line in chain(*solutions)):
            kept.append(following)
    return kept


def _share(first: Line, second: Line) -> Opening:
    """What two lines begin with. It ends in no number, as the model would go on with its digits."""
    common = (
        [way for way in a if way in b] for a, b in zip(first[:_MOST_PIECES], second, strict=False)
    )
    pieces = [ways[0] for ways in takewhile(bool, common)]
    while pieces and re.search(rf"\d|{LAST}", pieces[-1]):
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
