"""What a row gives SFT to teach: replies, thoughts and earlier turns."""

import json

import pytest

from stratagem.data import load_problems


def user(text):
    return {"role": "user", "content": text}


def reply(content, **keys):
    return {"role": "assistant", "content": content, **keys}


def read(**cells):
    return load_problems([cells])[0]


@pytest.mark.parametrize(
    "code",
    [
        'cout << "x=" << x; cin >> y;',
        "same = (a << 1 == b >> 1)",
        "    half = w + h\n    return 2 * half",
        "  half = w + h\n  return 2 * half",
        "\treturn w",
    ],
)
def test_code_is_read_as_written(code):
    assert read(prompt="Write it.", completion=f"{code}\n").solution == code
    assert read(messages=[user("Write it."), reply(f"\n{code}")]).solution == code


def test_indentation_is_told_from_a_stray_space():
    code = "    a = 1\n    b = 2"
    problem = read(instruction="Explain.", input=code, output=" Two names.")
    assert (problem.question, problem.solution) == (f"Explain.\n{code}", "Two names.")


@pytest.mark.parametrize(
    "cells",
    [
        *(
            {"messages": [user("Why?"), reply("It is so, and here is why.", **{key: "Hm."})]}
            for key in ("reasoning_content", "reasoning", "thinking")
        ),
        {
            "messages": [
                user("Why?"),
                reply(
                    [
                        {"type": "thinking", "thinking": "Hm."},
                        {"text": "It is so, and here is why."},
                    ]
                ),
            ]
        },
        {"messages": [user("Why?"), reply("It is so, and here is why.")], "reasoning": "Hm."},
        {"instruction": "Why?", "reasoning": "Hm.", "output": "It is so, and here is why."},
        {"Question": "Why?", "Complex_CoT": "Hm.", "Response": "It is so, and here is why."},
        {"problem": "Why?", "thinking": "Hm.", "solution": "It is so, and here is why."},
    ],
)
def test_a_thought_is_kept_beside_its_reply(cells):
    problem = read(**cells)
    assert (problem.thought, problem.solution) == ("Hm.", "It is so, and here is why.")


@pytest.mark.parametrize("asked", [{"question": "Why?"}, {"messages": [user("Why?")]}])
def test_reasoning_alone_is_the_solution(asked):
    problem = read(**asked, reasoning="Hm.", answer=1)
    assert (problem.thought, problem.solution) == (None, "Hm.")


@pytest.mark.parametrize("mask", [{"weight": 0}, {"train": False}, {"masked": True}])
def test_a_masked_reply_is_not_taught(mask):
    chat = [user("One?"), reply("#### 0", **mask), user("Two?"), reply("#### 2", weight=1)]
    chat += [user("Three?"), reply("#### 4", **mask)]
    problem = read(messages=chat)
    assert (problem.question, problem.solution, problem.answer) == ("Two?", "#### 2", "2")
    assert (len(problem.history), problem.untaught_turns) == (2, {1})
    problem = read(messages=chat, answer=3)
    assert (problem.question, problem.solution, problem.answer) == ("Three?", None, "3")


@pytest.mark.parametrize(
    "history", [[["One?", "1"]], json.dumps([["One?", "1"]]), [user("One?"), reply("1")]]
)
def test_a_history_column_holds_the_earlier_turns(history):
    problem = read(instruction="Twice that?", output="2", history=history)
    assert (problem.history, problem.question) == (
        (("user", "One?"), ("assistant", "1")),
        "Twice that?",
    )


def test_a_prompt_does_not_hide_its_chat():
    chat = [user("A name?"), reply("Loaf"), user("Another?"), reply("Crumb")]
    problem = read(prompt="A name?", messages=chat)
    assert (problem.question, problem.solution, len(problem.history)) == ("Another?", "Crumb", 2)
    assert read(prompt="A name?", messages=chat[:2], answer="Loaf").solution == "Loaf"
    assert read(prompt="A name?", messages=chat, answer="Loaf").solution is None


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        ({"messages": [user("Rain?"), reply("Wait.", tool_calls=[{"id": "1"}])]}, "needs a name"),
        (
            {"messages": [user("Rain?"), reply([{"type": "tool_use", "name": "f"}])]},
            "OpenAI's form",
        ),
        ({"messages": [user("Rain?"), reply("No.")], "tools": '[{"a": 1}]'}, "tool needs a name"),
    ],
)
def test_tools_that_cannot_be_read_are_refused(cells, said, refusal):
    plain = {"messages": [user("Sun?"), reply("Yes.", tool_calls=None)], "tools": "[]"}
    assert said in refusal([plain, cells]).partition("item 2: ")[2]


@pytest.mark.parametrize(("good", "bad"), [(True, False), ("TRUE", "FALSE"), (1, 0)])
@pytest.mark.parametrize("as_chat", [False, True])
def test_a_rejected_reply_is_no_solution_and_its_rating_no_gold(good, bad, as_chat, caplog):
    rows = [
        {"messages": [user("3 + 4?"), reply(text)], "label": label}
        if as_chat
        else {"prompt": "3 + 4?", "completion": text, "label": label}
        for text, label in [(r"It is \boxed{8}.", bad), (r"It is \boxed{7}.", good)]
    ]
    found = [(problem.solution, problem.answer) for problem in load_problems(rows)]
    assert found == [(None, None), (r"It is \boxed{7}.", "7")]
    assert "item 1: the reply is rated as bad" in caplog.text
    assert load_problems(rows, answer="label")[0].answer == str(bad)


@pytest.mark.parametrize(
    "cells", [{}, {"explanation": "It is two twos."}, {"response": "No, it is two twos."}]
)
def test_a_false_label_that_answers_the_question_is_its_gold(cells):
    assert read(question="Is 4 prime?", label=False, **cells).answer == "False"


@pytest.mark.parametrize("gold", [{}, {"answer": "22"}])
def test_a_puzzles_target_is_not_taken_for_its_answer(gold, refusal):
    rows = [{"prompt": "Combine 3, 5 and 7 into 22.", "nums": [3, 5, 7], "target": 22, **gold}]
    assert "::verifier=countdown" in refusal(rows)
    assert load_problems(rows, verifier="countdown")[0].verifier
    assert load_problems(rows, answer="target")[0].answer == "22"


def test_unused_columns_that_look_meaningful_are_named(caplog):
    row = {"question": "Why?", "answer": 1, "history": "Coughs.", "source": "x", "output_tokens": 9}
    load_problems([row], question="history+question")
    assert not caplog.text
    load_problems([{**row, "teacher_response": "So."}])
    assert "neither shown nor taught 'history', 'teacher_response'. " in caplog.text
