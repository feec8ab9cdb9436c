"""Writes a chat template that turns a user's bare question into the prompt of training."""

import json
from collections import Counter
from collections.abc import Sequence

from stratagem.core.problem import Problem
from stratagem.core.prompts import Prompter
from stratagem.models.loading import PROMPT_MARKS

# It rewrites `messages` and leaves the rest to the model's own template. Only Jinja that llama.cpp
# runs too is used.
_ADD_PROMPT = """\
{%- set posed = namespace(messages=[], asked=-1, lead="") -%}
{%- for each in messages -%}
{%- if each.role == "user" -%}{%- set posed.asked = loop.index0 -%}{%- endif -%}
{%- endfor -%}
{%- if run_system and messages[0].role != "system" -%}
{%- if run_has_system_role -%}
{%- set text = [{"type": "text", "text": run_system}] if "system" in run_parts else run_system -%}
{%- set posed.messages = [{"role": "system", "content": text}] -%}
{%- else -%}{%- set posed.lead = run_system + "\\n\\n" -%}{%- endif -%}
{%- endif -%}
{%- for each in messages -%}
{%- set is_last = loop.index0 == posed.asked -%}
{%- set ending = "\\n\\n" + run_instruction if run_instruction and is_last else "" -%}
{%- if each.role not in ["system", "user"] -%}
{%- set posed.messages = posed.messages + [each] -%}
{%- elif each.content is string -%}
{%- set ending = "" if each.content.endswith(run_instruction) else ending -%}
{%- set text = posed.lead + each.content + ending -%}
{%- set text = [{"type": "text", "text": text}] if each.role in run_parts else text -%}
{%- set posed.messages = posed.messages + [{"role": each.role, "content": text}] -%}
{%- else -%}
{%- set more = [{"type": "text", "text": ending}] if ending else [] -%}
{%- set posed.messages = posed.messages + [{"role": each.role, "content": each.content + more}] -%}
{%- endif -%}
{%- set posed.lead = "" -%}
{%- endfor -%}
{%- set messages = posed.messages -%}
"""
# How the prompter frames a question for a model that has no chat template.
_BASE_MODEL = """\
{{- "Problem: " -}}
{%- for each in messages -%}{{- each.content + "\\n\\n" -}}{%- endfor -%}
{{- "Solution:\\n" -}}
"""


def write_template(prompter: Prompter, problems: Sequence[Problem]) -> str:
    """The model's template, after a part that adds the run's system message, instruction and
    template variables. Where `problems` differ in those, it adds the commonest."""
    problems, own = problems or [Problem(id="", question="")], prompter.template
    systems = Counter(problem.system or prompter.format.system or "" for problem in problems)
    system, count = systems.most_common(1)[0]
    values = {
        "run_system": system if 2 * count > len(problems) else "",
        "run_instruction": Counter(map(prompter.instruction, problems)).most_common(1)[0][0],
        "run_has_system_role": not own or own.has_system,
        "run_parts": sorted(own.in_parts) if own else [],
    }
    lines = [f"{{%- set {name} = {_literal(value)} -%}}" for name, value in values.items()]
    lines += [
        f"{{%- set {name} = {name} if {name} is defined else {_literal(value)} -%}}"
        for name, value in prompter.format.chat_options.items()
        if name.isidentifier() and name != "chat_template"
    ]
    # We put the BOS token first where the tokenizer would, and a chat is tokenised without that.
    ids, text = (prompt := prompter.chat([{"role": "user", "content": "?"}])).ids, prompt.text
    bos = "{{- bos_token -}}" * (ids != prompter.renderer.encode(text))
    begin, end = PROMPT_MARKS
    added = "\n".join([begin, *lines, _ADD_PROMPT + bos + ("" if own else _BASE_MODEL) + end])
    return added + (own.source if own else "")


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
