"""Actions that are induced from solutions, their slots, and retrieval from the question alone."""

import asyncio
import re
from dataclasses import replace

import pytest

from stratagem.core.problem import Problem
from stratagem.methods.kinds import recognize_kind
from stratagem.methods.templaterl.actions import explain_invalid
from stratagem.methods.templaterl.build import LibraryBuilder
from stratagem.methods.templaterl.changes import merge
from stratagem.methods.templaterl.induction import Solution, induce_actions
from stratagem.methods.templaterl.library import STARTER
from stratagem.methods.templaterl.library_file import as_text, load_library, parse_library
from stratagem.methods.templaterl.rollout import GuidanceConfig, TemplateRL
from stratagem.methods.templaterl.search_config import SearchConfig
from stratagem.methods.templaterl.slots import fill_slots
from stratagem.methods.templaterl.validated import ValidatedBuilder
from stratagem.methods.writer import Writer
from stratagem.runs.exports.files import write_library
from stratagem.verifiers import Grader
from tests.support import Scripted

BOX = "A box is {} by {}. Give its size."
SONG = "Who wrote the song of the year {}?"


def worked(a, b):
    text = f"The area is {a} * {b} = {a * b}\nDoubled, {a * b} gives {2 * a * b}\n\\boxed{{7}}"
    return Solution(BOX.format(a, b), text)


def prompts(actions):
    return [each.prompt for each in actions.values()]


@pytest.mark.parametrize(
    ("prompt", "written", "filled"),
    [
        ("<number 2> - <number 1> =", "", "1,200 - 3.5 ="),
        ("<last number> +", "4 - 9 = -5\n", "-5 +"),
        ("<last number> +", "12-5", "5 +"),
        ("Take <number 1> from <number 3> now", "", None),
        ("<last number> +", "None yet.", None),
        ("So {x} <b> \\boxed{", "1", "So {x} <b> \\boxed{"),
    ],
)
def test_slots_take_the_problems_numbers(prompt, written, filled):
    assert fill_slots(prompt, "Pay 3.5 of 1,200.", written) == filled


def test_recurring_openings_become_actions_and_hold_no_result():
    actions = induce_actions([[worked(3, 5), worked(11, 4)]], "1").actions
    assert prompts(actions) == [
        "The area is <number 1> * <number 2> =",
        "Doubled, <last number> gives",
        "",
    ]
    assert [each.can_open for each in actions.values()] == [True, False, False]


def test_a_step_that_is_repeated_takes_each_term_with_its_sign():
    solutions = [
        Solution("Find 50 - 70 + 31.", "50 - 70 = -20\n-20 + 31 = 11"),
        Solution("Find 12 + 17 - 15 + 41.", "12 + 17 = 29\n29 - 15 = 14\n14 + 41 = 55"),
    ]
    actions, [route] = induce_actions([solutions], "1")
    assert [actions[name].prompt for name in route] == [
        "<number 1> <term 2> =",
        "<last number> <term 3> =",
        "<last number> <term 4> =",
    ]
    assert {actions[name].stop for name in route} == {("\n", ".")}


def test_a_route_may_join_the_steps_of_two_authors():
    own = [
        Solution(BOX.format(a, 2), f"Let me see, {a} first.\nThe area is {a} * 2 = 1")
        for a in (6, 7)
    ]
    actions = induce_actions([[worked(3, 5), worked(11, 4)], own], "1").actions
    named = {
        each.prompt.split()[0]: name for name, each in reversed(actions.items()) if each.prompt
    }
    assert not explain_invalid(actions, [named[word] for word in ("Let", "The", "Doubled,")])


@pytest.mark.parametrize(
    "texts", [["1. Eat\n2. Go", "1. Sit\n2. Run"], ["One thing only"], ["\\boxed{7}"] * 2, ["", ""]]
)
def test_solutions_that_share_no_step_give_no_action(texts):
    assert induce_actions([[Solution("?", text) for text in texts]], "1") == ({}, [])


def reply(context, params):
    """It is right about a box only after both steps, with that box's own numbers."""
    said = "".join(span.text for span in context[1:])
    if params.role != "answer":
        return " 42\n"
    box = re.search(r"(\d+) by (\d+)", context[0].text)
    has_steps = box and f"is {box[1]} * {box[2]} = 42\nDoubled, 42 gives" in said
    return f"{7 if has_steps or not box else 8}}}$"


@pytest.fixture
def library(tmp_path):
    questions = [text for n in range(30) for text in (BOX.format(n + 50, 3), SONG.format(n))]
    seeds = [Problem(id=text, question=text, answer="7") for text in questions]
    examples = [Problem(id="", question=q, solution=s) for q, s in (worked(3, 5), worked(11, 4))]
    sampler, config = Scripted(reply), SearchConfig(induce=True, validation=8)
    builder = ValidatedBuilder(
        LibraryBuilder(sampler, sampler.prompter, Grader(), config, 0), examples
    )
    return asyncio.run(builder.build(seeds, "m", tmp_path / "search.jsonl", ""))


def test_a_library_is_induced_and_retrieved_with_no_kind_given(library):
    sampler, library = Scripted(reply), parse_library(as_text(library), "")
    method = TemplateRL(Writer(sampler, sampler.prompter, 0), library, GuidanceConfig(templates=1))
    box, song, other = (
        asyncio.run(method.rollout(Problem(id="", question=text), 0, 0))
        for text in (BOX.format(812, 9), SONG.format(1999), "Integrate x^2 from 0 to 3.")
    )
    assert box.response.startswith("The area is 812 * 9 = 42\nDoubled, 42 gives")
    assert box.response.endswith("7}$")
    assert not song.template
    assert not other.template


def test_a_named_kind_is_believed_unless_the_librarys_kinds_were_found_by_wording(library):
    asked = Problem(id="", question=BOX.format(1, 2), kind="lookalike")
    assert recognize_kind(asked, {"box": [BOX]}) == "lookalike"
    assert recognize_kind(replace(asked, kind=None), {"box": [BOX]}) == "box"
    assert recognize_kind(asked, library.kinds) in library.templates[0].gains


def test_a_merge_keeps_the_kinds_and_an_export_drops_their_questions(library, tmp_path):
    assert merge(STARTER, library)[0].kinds == library.kinds != {}
    (source := tmp_path / "source.toml").write_text(as_text(library))
    write_library(source, tmp_path, with_questions=False)
    assert load_library(tmp_path).templates
    assert "Give its size" not in (tmp_path / "library.toml").read_text()
