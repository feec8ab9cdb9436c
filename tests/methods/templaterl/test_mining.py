import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stratagem.core.problem import Problem
from stratagem.core.trajectory import Span, Trajectory
from stratagem.methods.templaterl.actions import DEFAULT_ACTIONS, Action, explain_invalid
from stratagem.methods.templaterl.mining import by_keywords, by_model, from_text, legal
from stratagem.methods.writer import Writer
from tests.support import Scripted, tiny_prompter


def written(*steps):
    spans = (Span(role="step", ids=(), text=text, action=action) for action, text in steps)
    return by_keywords(DEFAULT_ACTIONS, Trajectory(Problem(id="", question=""), tuple(spans)))


def test_an_unguided_rollout_is_read_sentence_by_sentence():
    text = "We know the sides. First add them. Let me check that. Therefore it is 7."
    assert written((None, text)) == ("SA", "OST", "SR", "CoT")
    assert written((None, "The address is waiting.")) == ("CoT",)


def test_a_guided_rollout_gives_its_actions_and_what_the_model_added():
    assert written(("SA", " First the sides."), ("CoT", " 7.")) == ("SA", "CoT")
    assert written(("OST", " add. Wait, is that so?"), ("CoT", " 7.")) == ("OST", "SR", "CoT")


def test_a_plan_stands_for_its_response():
    plan = "<EXPLORATION>1. List the numbers.\n2. Add them.\n3. Verify it.</EXPLORATION>"
    assert written((None, plan + "<EXECUTION>We split it into cases.")) == ("SA", "OST", "SR")


def test_a_users_actions_are_known_by_their_keywords_or_their_prompt():
    actions = {
        "guess": Action(prompt="My guess is"),
        "draw": Action(prompt="x", keywords=["sketch"]),
    }
    assert from_text(actions, "I sketch it. My guess is 4. Nothing more.") == ("draw", "guess")
    assert from_text(actions, "Nothing.") == ()


@given(st.lists(st.sampled_from(list(DEFAULT_ACTIONS))))
def test_whatever_is_found_becomes_a_valid_template(found):
    actions = legal(DEFAULT_ACTIONS, found)
    assert 1 <= len(actions) <= 5
    assert explain_invalid(DEFAULT_ACTIONS, actions) is None


@pytest.mark.parametrize(
    ("reply", "actions"), [(" sr, DC -> OST, CoT.", ("DC", "OST", "CoT")), (" No idea", None)]
)
def test_a_model_names_the_actions(reply, actions):
    sampler = Scripted(lambda *_: reply, tiny_prompter(4096))
    assert (
        asyncio.run(by_model(DEFAULT_ACTIONS, "Work.", Writer(sampler, sampler.prompter, 1)))
        == actions
    )
