"""What SFT teaches for a row, from its file to the text of its trained tokens."""

import json

import pytest

from stratagem.runs.run import dry_run
from stratagem.stages.sft import SFTStage
from tests.methods.test_thinking import OPENS, prompter_for
from tests.support import CHAT_TEMPLATE, small_recipe


def chat(*turns):
    """Turns alternate from the user's on. A table adds keys to a reply."""
    tables = (turn if isinstance(turn, dict) else {"content": turn} for turn in turns)
    roles = ("user", "assistant") * len(turns)
    return {"messages": [{"role": role, **turn} for role, turn in zip(roles, tables, strict=False)]}


@pytest.fixture
def taught(guesser):
    """The prompt and the trained text of each example of a source."""

    def taught(source, template=CHAT_TEMPLATE):
        stage, prompter = {"kind": "sft", "target": "solutions"}, prompter_for(template)
        recipe = small_recipe(guesser, {"sft": stage}, train=source)
        problems = dry_run(recipe, None, {}).data.stages["sft"]["data"]
        prompter = prompter.but(instruction="")
        examples, _ = SFTStage(**stage)._usable(problems, "solutions", prompter, "it")
        samples = [example.sample(prompter) for example in examples]
        return [
            (prompter.decode(s.input_ids[: s.prompt_length]), prompter.decode(s.target_ids))
            for s in samples
        ]

    return taught


@pytest.fixture
def reported(shared):
    def reported(name):
        file = shared / "cases" / "training-inputs" / f"{name}.jsonl"
        return str(file), list(map(json.loads, file.read_text("utf-8").splitlines()))

    return reported


@pytest.mark.parametrize(
    "code",
    [
        "return (x << 3) | (x >> 5)",
        'cout << "a";\ncin >> n;',
        "cat <<EOF >> log\nx=1\nEOF",
        "mask = 1<<4; top = n>>2",
        "    half = w + h\n    return 2 * half",
        "\tif x:\n\t\treturn 1",
    ],
)
def test_code_is_taught_as_it_is_written(taught, code):
    for row in ({"prompt": "Write it.", "completion": code}, chat("Write it.", code)):
        assert [reply for _, reply in taught([row])] == [f"{code}<end>"]


def test_only_calculator_notes_go_and_a_missing_answer_is_added(taught):
    row = {"question": "How many?", "solution": "2 * 3 = <<2*3=6>>6 pens.", "answer": "6"}
    assert taught([row])[0][1] == "2 * 3 = 6 pens.\n\\boxed{6}<end>"


@pytest.mark.parametrize(
    "row",
    [
        *(
            chat("Why?", {"content": "Because.", name: "Let me see."})
            for name in ("reasoning_content", "reasoning", "thinking")
        ),
        {"prompt": "Why?", "reasoning": "Let me see.", "response": "Because."},
    ],
)
@pytest.mark.parametrize(
    ("template", "reply"),
    [
        (OPENS, "Let me see.\n</think>\n\nBecause.<end>"),
        (CHAT_TEMPLATE, "Let me see.\n\nBecause.<end>"),
    ],
    ids=["thinking", "plain"],
)
def test_a_thought_is_taught_before_its_reply(taught, row, template, reply):
    assert [each for _, each in taught([row], template)] == [reply]


def test_every_reply_of_a_chat_is_taught_after_the_turns_before_it(taught):
    row = chat("One?", "Uno.", "Two?", "Dos.", "Three?", "Tres.")
    row["messages"].insert(0, {"role": "system", "content": "Translate."})
    found, opening = taught([row]), "<turn>system\nTranslate.<end>\n<turn>user\nOne?<end>\n"
    assert [reply for _, reply in found] == ["Uno.<end>", "Dos.<end>", "Tres.<end>"]
    assert found[0][0] == f"{opening}<turn>assistant\n"
    assert found[1][0] == f"{found[0][0]}Uno.<end>\n<turn>user\nTwo?<end>\n<turn>assistant\n"


@pytest.mark.parametrize("masked", [0, 1, 2])
def test_a_reply_of_weight_zero_is_not_taught_and_the_others_are(taught, masked):
    replies = ["Uno.", "Dos.", "Tres."]
    turns = [{"content": text, "weight": int(at != masked)} for at, text in enumerate(replies)]
    found = taught([chat("One?", turns[0], "Two?", turns[1], "Three?", turns[2])])
    assert [reply for _, reply in found] == [f"{r}<end>" for r in replies if r != replies[masked]]


@pytest.mark.parametrize("name", ["shift_operators", "indented_solution"])
def test_the_reported_code_is_taught_whole(taught, reported, name):
    file, rows = reported(name)
    written = [list(row.values())[-1] for row in rows]
    texts = [each[-1]["content"] if isinstance(each, list) else each for each in written]
    assert [reply for _, reply in taught(file)] == [f"{text.rstrip()}<end>" for text in texts]


@pytest.mark.parametrize("name", ["reasoning_field", "reasoning_column"])
def test_the_reported_thoughts_are_taught_with_their_replies(taught, reported, name):
    file, rows = reported(name)
    for row, (_, reply) in zip(rows, taught(file, OPENS), strict=True):
        own = row["messages"][-1] if "messages" in row else row
        thought, _, said = reply.removesuffix("<end>").partition("\n</think>\n\n")
        assert thought == own.get("reasoning_content", own.get("reasoning"))
        assert said != thought and said in own.values()


def test_the_reported_masked_turn_is_left_out(taught, reported):
    file, rows = reported("masked_turn")
    replies = [m for row in rows for m in row["messages"] if m["role"] == "assistant"]
    wanted = [f"{each['content']}<end>" for each in replies if each.get("weight") != 0]
    assert [reply for _, reply in taught(file)] == wanted
    assert len(wanted) < len(replies)
