"""Template mining: extracts a sequence of actions from a correct solution."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from stratagem.core.plan_tags import has_tags
from stratagem.core.trajectory import Trajectory
from stratagem.core.wording import request
from stratagem.methods.e2c.format import sections
from stratagem.methods.e2c.steps import parse_steps
from stratagem.methods.templaterl.actions import Action, allowed_next
from stratagem.methods.writer import Writer

Actions = Mapping[str, Action]

_LONGEST = 5
_KEYWORDS = {
    "SR": "check,verify,double-check,wait,mistake,make sure,confirm,reconsider",
    "DC": "break this,break it,break down,split,sub-question,subproblem,cases,separately,two parts",
    "SA": "given,we know,we are told,list the,identify,define,denote,conditions,is asked",
    "OST": "first,next,then,calculate,compute,add,subtract,multiply,divide,substitute,solve,find,=",
    "CoT": "step by step,therefore,thus,hence,finally",
}
_PART = re.compile(r"\n+|(?<=[.?!])\s+(?=[A-Z])")


def by_keywords(actions: Actions, trajectory: Trajectory) -> tuple[str, ...]:
    """Mine actions by keyword, from the plan if there is one. An injected action counts once,
    however often its own keywords occur in its step."""
    if has_tags(trajectory.response) or trajectory.plan:
        return from_text(actions, "\n".join(parse_steps(sections(trajectory).plan)))
    found: list[str] = []
    for span in trajectory.spans:
        if span.role == "step":
            labels = _labels(actions, span.text)
            # The first sentence of a step only finishes the action's prompt.
            own = [span.action, *(label for label in labels[1:] if label != span.action)]
            found += filter(None, own if span.action else labels)
    return legal(actions, found)


def from_text(actions: Actions, text: str) -> tuple[str, ...]:
    return legal(actions, [label for label in _labels(actions, text) if label])


async def by_model(actions: Actions, text: str, miner: Writer) -> tuple[str, ...] | None:
    """Ask `miner` for the actions in `text`. None if its reply names none."""
    listed = "\n".join(f"{name}: {action.prompt}" for name, action in actions.items())
    reply = await miner.at(0).ask(
        request("mine", actions=listed, solution=text), "mining", 32, opening="Kinds:"
    )
    known = {name.casefold(): name for name in actions}
    words = re.findall(r"[\w-]+", reply.text.strip().partition("\n\n")[0].casefold())
    named = [known[word] for word in words if word in known]
    return legal(actions, named) if named else None


def legal(actions: Actions, found: Sequence[str]) -> tuple[str, ...]:
    """Reduce `found` to a valid template: at most five actions, none more than twice in a row. A
    terminal action may only come last, and replaces whatever was cut."""
    enders = [name for name, action in actions.items() if action.ends]
    taken: list[str] = []
    for name in found:
        if name not in enders and name in allowed_next(actions, taken) and taken[-2:] != [name] * 2:
            taken.append(name)
    last = [name for name in found[-1:] if name in enders]
    if not taken or len(taken) + len(last) > _LONGEST:
        last = last or enders[:1]
    taken = taken[: _LONGEST - len(last)]
    return (*taken, *(name for name in last if name in allowed_next(actions, taken)))


def _labels(actions: Actions, text: str) -> list[str | None]:
    """For each sentence, the action whose keyword comes first in it."""
    patterns = {name: _pattern(name, action) for name, action in actions.items()}
    labels = []
    for part in filter(str.strip, _PART.split(text)):
        hits = {
            name: hit.start() for name, p in patterns.items() if (hit := re.search(p, part.lower()))
        }
        labels.append(min(hits, key=hits.__getitem__, default=None))
    return labels


@lru_cache(maxsize=256)
def _pattern(name: str, action: Action) -> str:
    words = _KEYWORDS.get(name, "").split(",") if action.keywords is None else action.keywords
    phrases = [word.lower() for word in (*words, action.prompt.strip()) if word]
    bounded = (re.sub(r"^(?=\w)|(?<=\w)$", r"\\b", re.escape(phrase)) for phrase in phrases)
    return "|".join(bounded) or "(?!)"
