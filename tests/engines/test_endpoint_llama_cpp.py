"""Replies of llama.cpp's server (build 3c585b3) with SmolLM2-135M-Instruct, less their timings.
For the last two it ran with the chat template of the DeepSeek-R1 distills."""

import json
from pathlib import Path

import pytest

from tests.engines.test_endpoint import ASKED, CUED, PROMPTER, ask
from tests.stand_ins import ChatApi

REPLIES = json.loads((Path(__file__).parent / "llama_cpp_replies.json").read_text())
GUIDED = [*ASKED, PROMPTER.inject("My next step is to", "action")]


@pytest.mark.parametrize(
    ("case", "context", "stop", "text", "finish", "tokens"),
    [
        ("cut", ASKED, (), "2 + 3 is a classic arithmetic operation that can be", "length", 12),
        ("stopped", ASKED, (" is",), "2 + 3 is", "stop", 5),
        ("continued cue", CUED, ("}$",), "2+3=5}$", "stop", 6),
        (
            "continued action",
            GUIDED,
            (),
            ' confirm that the answer to the question "2 plus 3',
            "length",
            12,
        ),
        ("too long", ASKED, (), "", "length", 0),
        ("thought", ASKED, (), "", "length", 12),
        ("cue after thought", CUED, ("}$",), "20}$", "stop", 3),
    ],
)
def test_a_real_reply_is_read(case, context, stop, text, finish, tokens):
    with ChatApi(lambda _: tuple(REPLIES[case])) as api:
        [span] = ask(api, context, config={"continues": True}, stop=stop, max_tokens=1500)
    assert (span.text, span.finish, len(span.ids)) == (text, finish, tokens)
    assert span.only_reasoning == (case == "thought")
