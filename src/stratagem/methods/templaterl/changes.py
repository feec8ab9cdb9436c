"""Pure updates of a library: record outcomes, add mined templates, apply edits, and merge."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from stratagem.core.errors import StratagemError
from stratagem.methods.templaterl.actions import Action, explain_invalid
from stratagem.methods.templaterl.library import Library, Provenance, SolvedExample, Template

Observation = dict[str, Any]
"""Of one rollout: `template`, `correct` and `pcc`; if mined, also `mined`, `subquestions`,
`question` and perhaps `example`."""

_NEGLIGIBLE = 0.01


def record_outcomes(library: Library, observations: Sequence[Observation], fade: float) -> Library:
    """The library with these outcomes counted, after earlier ones are multiplied by `fade`."""
    results = defaultdict(list)
    for each in observations:
        results[each["template"]].append((each["pcc"], each["correct"]))

    def update(template: Template) -> Template:
        outcomes = {pcc: [won * fade, lost * fade] for pcc, won, lost in template.outcomes}
        for pcc, correct in results[template.name]:
            outcomes.setdefault(pcc, [0.0, 0.0])[not correct] += 1
        return template.but(
            uses=template.uses + len(results[template.name]),
            successes=template.successes + sum(correct for _, correct in results[template.name]),
            outcomes=tuple(
                (pcc, round(won, 3), round(lost, 3))
                for pcc, (won, lost) in sorted(outcomes.items())
                if won + lost > _NEGLIGIBLE
            ),
        )

    return library.but(templates=tuple(map(update, library.templates)))


def add_mined(
    library: Library, observations: Sequence[Observation], origin: Provenance, most: int
) -> Library:
    """The library with mined templates added. A problem supports a template only once."""
    templates = {template.name: template for template in library.templates}
    mined = {(tuple(o["mined"]), o["question"]): o for o in observations if o.get("mined")}
    for (actions, question), each in mined.items():
        found = Template(
            actions=actions,
            pcc=each["pcc"],
            subquestions=each["subquestions"],
            origin=origin,
            support=1,
            questions=(question,),
            example=SolvedExample(question=question, **each["example"])
            if "example" in each
            else None,
        )
        known = templates.get(found.name)
        templates[found.name] = known.joined(found) if known else found
    spare = [t for t in templates.values() if not (t.pinned or t.disabled or t.origin == "hand")]
    # On a tie the newest is dropped first, so that the library does not churn.
    spare.reverse()
    spare.sort(key=lambda t: ((t.successes + 1) / (t.uses + 2), t.support))
    keeps_one = not any(not t.disabled and t not in spare for t in templates.values())
    for template in spare[: min(max(len(templates) - most, 0), len(spare) - keeps_one)]:
        del templates[template.name]
    return library.but(templates=tuple(templates.values()))


def apply_edit(live: Library, before: Library, after: Library) -> Library:
    """`live`, with a user's edits from `before` to `after` applied. Counts and templates that
    training has added since are kept, unless the new actions rule them out."""
    old, new = ({t.name: t for t in library.templates} for library in (before, after))
    templates = {t.name: t for t in live.templates if t.name in new or t.name not in old}
    for name, template in new.items():
        if name not in templates:
            # One that growth dropped comes back only if the person touched it.
            templates |= {} if old.get(name) == template else {name: template}
            continue
        was, stated = old.get(name), {*template.model_fields_set, "origin"}
        changed = [k for k, v in template if (getattr(was, k) != v if was else k in stated)]
        templates[name] = templates[name].but(**{key: getattr(template, key) for key in changed})
    actions = {
        n: a for n, a in live.actions.items() if n in after.actions or n not in before.actions
    }
    actions |= {n: a for n, a in after.actions.items() if before.actions.get(n) != a}
    valid = tuple(t for t in templates.values() if not explain_invalid(actions, t.actions))
    if all(template.disabled for template in valid):
        return after
    pcc = live.pcc if after.pcc == before.pcc else after.pcc
    return live.but(pcc=pcc, actions=actions, kinds=after.kinds, templates=valid)


def merge(first: Library, second: Library) -> tuple[Library, dict[str, str]]:
    """Merge two libraries. Also returns the new names of the second's actions that clashed."""
    if first.pcc != second.pcc:
        raise StratagemError(
            f'One library has pcc = "{first.pcc}" and the other "{second.pcc}", so their counts '
            "may not compare. If they do, write the same in both."
        )
    actions, renamed = _merge_actions(first.actions, second.actions)
    templates = {template.name: template for template in first.templates}
    for template in second.templates:
        found = template.but(actions=tuple(renamed.get(name, name) for name in template.actions))
        known = templates.get(found.name)
        templates[found.name] = known.joined(found) if known else found
    if templates and all(template.disabled for template in templates.values()):
        raise StratagemError(
            "Each template is disabled in one of the two libraries. Enable one in both."
        )
    kinds = {
        name: tuple(dict.fromkeys((*first.kinds.get(name, ()), *second.kinds.get(name, ()))))
        for name in first.kinds | second.kinds
    }
    return first.but(actions=actions, kinds=kinds, templates=tuple(templates.values())), renamed


def _merge_actions(
    first: Mapping[str, Action], second: Mapping[str, Action]
) -> tuple[dict[str, Action], dict[str, str]]:
    """Actions that differ only in `after` are joined, and any other clash is renamed."""

    def fits(name: str, action: Action, among: Mapping[str, Action]) -> bool:
        return among.get(name, action).but(after=action.after) == action

    renamed: dict[str, str] = {}
    for name, action in second.items():
        if not fits(name, action, first):
            taken = {**second, **first}
            renamed[name] = next(n for i in count(2) if fits(n := f"{name}_{i}", action, taken))
    actions = dict(first)
    for name, action in second.items():
        known, after = actions.get(new := renamed.get(name, name)), None
        earlier = known.after if known else ()
        if earlier is not None and action.after is not None:
            after = tuple(dict.fromkeys([*earlier, *(renamed.get(n, n) for n in action.after)]))
        actions[new] = action.but(after=after)
    return actions, renamed
