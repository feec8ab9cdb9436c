"""A plan that follows a template."""

from dataclasses import replace

from stratagem.core.problem import Problem
from stratagem.methods.plans.format import CLOSE_PLAN, OPEN_EXECUTION, parse
from stratagem.methods.plans.planner import Plan, Planner
from stratagem.methods.templates.library import Library, Template


async def outline(
    planner: Planner, problem: Problem, library: Library, template: Template, seed: int
) -> Plan:
    """Each action opens a numbered step. The model may end the plan sooner, or add steps."""
    draft = replace(planner.opened(problem), template=template.name)
    for number, name in enumerate(template.actions, 1):
        action, last = library.actions[name], number == len(template.actions)
        new_line = "\n" if number > 1 and not draft.response.endswith("\n") else ""
        draft = await planner.writer.step(
            draft,
            seed,
            prompt=f"{new_line}{number}. {action.prompt}".rstrip(),
            max_tokens=None if last else action.max_tokens,
            stop=(CLOSE_PLAN, OPEN_EXECUTION) if last else (CLOSE_PLAN, OPEN_EXECUTION, "\n"),
            action=name,
            role="plan",
        )
        if parse(draft.response).execution is not None:
            break
    return Plan(parse(draft.response).plan, draft)
