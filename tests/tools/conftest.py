from dataclasses import replace
from random import Random

import pytest
from transformers import AutoTokenizer

import stratagem
from stratagem.core.call_syntax import write_tagged
from stratagem.core.prompts import Prompter, PromptFormat
from stratagem.core.tools import Call
from tests.support import LAST, Scripted, quick_model, small_recipe, tiny_tokenizer

TEMPLATE = (
    "{% if tools %}<turn>tools\n{% for t in tools %}{{ t.function.name }} {% endfor %}<end>\n"
    "{% endif %}{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
COUNTS = {"apples": 7, "pears": 3}


def count(what: str) -> int:
    """Count fruit.

    Args:
        what: Its name.
    """
    return COUNTS[what]


def calling(name="count", **arguments):
    return write_tagged("", [Call(name, arguments)])


class Turns(Scripted):
    """Writes these turns in order, or what a function gives, and ends each."""

    def __init__(self, turns, tokenizer=None, **format):
        def in_order(context, _):
            return turns[sum(bool(span.turns) for span in context)]

        prompter = Prompter(tokenizer or tiny_tokenizer(TEMPLATE), PromptFormat(**format), 30_000)
        super().__init__(turns if callable(turns) else in_order, prompter)

    async def sample(self, context, params):
        span = await super().sample(context, params)
        ids, logprobs = (*span.ids, self.prompter.end_of_turn), (*span.logprobs, -1.0)
        return replace(span, ids=ids, logprobs=logprobs, finish="eos")


def worked_chat(number, fruit, result):
    call = {"type": "function", "function": {"name": "count", "arguments": {"what": fruit}}}
    return {
        "messages": [
            {"role": "user", "content": f"Ada has {number} {fruit}."},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": str(result)},
            {"role": "assistant", "content": f"\\boxed{{{result}}}"},
        ],
        "tools": [{"name": "count"}],
    }


def recipe_for(model, stages, **data):
    recipe = small_recipe(model, stages, **data)
    return recipe | {"prompt": recipe["prompt"] | {"max_tokens": 100}}


def teach_to_call(folder):
    """The results vary, so that the model has to read them."""
    quick_model().save_pretrained(folder / "base")
    tiny_tokenizer(TEMPLATE).save_pretrained(folder / "base")
    numbers = (n for n in range(1000) if not {"3", "7"} & set(str(n)))
    chats = [worked_chat(n, "apples", Random(n).choice((7, 3))) for n in numbers]
    sft = {"kind": "sft", "target": "solutions", "steps": 300, "batch": 4, "lr": 0.01} | LAST
    stratagem.run(recipe_for(folder / "base", {"sft": sft}, train=chats), folder / "run")


@pytest.fixture(scope="session")
def caller(once):
    """A run whose model learned by SFT to count apples with a tool, and to box its result."""
    return str(once("caller", teach_to_call) / "run")


@pytest.fixture
def granite():
    return AutoTokenizer.from_pretrained("ibm-granite/granite-4.0-350m")
