import base64
import json

import numpy
import pytest

from stratagem.data import load_problems

USER = {"role": "user", "content": "What is 2 + 3?"}
PNG = b"\x89PNG\r\n\x1a\n and so on"


@pytest.mark.parametrize(
    "row",
    [
        {"Problem ": "What is 2 + 3?", "Final Answer": 5},
        {"q": "What is 2 + 3?", "a": "5"},
        {"input": "What is 2 + 3?", "target": 5.0},
        {"instruction": "What is 2 + 3?", "input": "", "output": "5"},
        {"problem": "What is 2 + 3?", "question": "What is 2 + 3? ", "answer": "5", "gold": 5},
        {"prompt": numpy.array([USER]), "reward_model": {"ground_truth": "5"}},
        {"prompt": json.dumps([USER]), "reward_model": "{'ground_truth': '5'}"},
        {"prompt": [USER], "reward_model": {"ground_truth": {"question": "?", "target": "5"}}},
        {"prompt": [USER], "completion": [{"role": "assistant", "content": "#### 5"}]},
        {"messages": [USER, {"role": "assistant", "content": r"It is \boxed{5}."}]},
        {"conversations": [{"from": "human", "value": "What is 2 + 3?"}], "label": "5"},
        {"problem": "What is 2 + 3?", "answer": "5", "messages": [], "generations": ["6"]},
    ],
)
def test_common_schemas_need_no_options(row):
    (problem,) = load_problems([row])
    assert (problem.question, problem.answer) == ("What is 2 + 3?", "5")


def test_a_body_and_a_question_are_joined_without_running_together():
    rows = [
        {"Body": body, "Question": "How many?", "Answer": 2.0} for body in ("Two.", "Two", None)
    ]
    questions = [problem.question for problem in load_problems(rows)]
    assert questions == ["Two. How many?", "Two\nHow many?", "How many?"]


def test_a_set_without_golds_keeps_its_solutions():
    output = "The findings point to the second option, so the answer is B."
    (problem,) = load_problems([{"instruction": "Which?", "input": "A. x B. y", "output": output}])
    assert (problem.question, problem.answer, problem.solution) == (
        "Which? A. x B. y",
        None,
        output,
    )


def test_unknown_schemas_fail_naming_the_columns_found(refusal):
    assert "'Frage', 'Antwort'" in refusal([{"Frage": "2 + 3?", "Antwort": 5}])
    assert "'question', 'Antwort'" in refusal([{"question": "2 + 3?", "Antwort": 5}])


def test_columns_can_be_mapped_by_hand(save, refusal):
    path = save("a.jsonl", [{"Intro": "Ann has 5.", "Frage": "How many?", "x": {"y": 5}, "k": "z"}])
    (problem,) = load_problems(f"{path}::question=intro+Frage,answer=x.y,id=k")
    assert (problem.id, problem.question, problem.answer) == ("z", "Ann has 5. How many?", "5")
    assert problem.columns["k"] == "z"
    assert load_problems(path, question=["Frage"], answer="none")[0].answer is None
    assert "Did you mean 'Frage'?" in refusal(path, question="Frag")


@pytest.mark.parametrize(
    ("row", "option"),
    [
        ({"question": "One?", "problem": "Another?", "answer": 1}, "question=problem"),
        ({"question": "One?", "answer": 1, "ground_truth": 2}, "answer=ground_truth"),
    ],
)
def test_rival_columns_that_differ_ask_for_the_option(row, option, refusal):
    assert option in refusal([row])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"question": " ", "answer": 1}, "is empty"),
        ({"question": {"a": 1}, "answer": 1}, "expected text"),
        ({"question": "?", "answer": {"inputs": [1], "outputs": [2]}}, "expected text"),
        ({"question": [USER, {"role": "tool", "content": "5"}]}, "the role 'tool'"),
        ({"question": "?", "choices": "one, two", "answer": "A"}, "options apart"),
        ({"question": "?", "choices": list(range(27)), "answer": "A"}, "27 options"),
    ],
)
def test_a_row_that_cannot_be_read_is_named(row, cause, refusal):
    message = refusal([{"question": "Fine?", "answer": 1}, row])
    assert message.startswith("the list, item 2: ") and cause in message


def test_system_messages():
    def system(**cells):
        return load_problems([{"prompt": [USER], "answer": 5, **cells}])[0].system

    assert system(prompt=[{"role": "system", "content": "Be brief"}, USER]) == "Be brief"
    assert system(system="You are a tutor") == "You are a tutor"
    for text in ("Give lengths in centimetres", "请只用数字回答。"):
        assert system(system=text) == text
    assert load_problems([{"q": "?", "a": 5, "system": "linux"}], system="none")[0].system is None


@pytest.mark.parametrize(
    ("instruction", "style"),
    [
        (r"Let's think step by step and output the final answer within \boxed{}.", "boxed"),
        (r"Put your final answer in a box, e.g. \boxed{42}.", "boxed"),
        (r"End with \boxed{\text{answer}}.", "boxed"),
        ('Remember to put your answer on its own line after "Answer:".', "answer_line"),
        ("The last line should be of the form Answer: $Answer.", "answer_line"),
        ('Output the final answer after "####".', "hashes"),
        ("Reply inside <answer> </answer> tags.", "tag"),
        (r"What goes in the blank: $2 + \boxed{\phantom{0}} = 5$?", None),
        (r"Subproblem 0: use the rule, so $\boxed{y = 2}$. Subproblem 1: and now?", None),
        ("Express your answer as a common fraction.", None),
    ],
)
def test_an_instruction_already_in_the_prompt_is_recognised(instruction, style):
    in_question = {"question": f"What is 2 + 3? {instruction}", "answer": 5}
    in_system = {"question": "What is 2 + 3?", "system_prompt": instruction, "answer": 5}
    assert [p.answer_style for p in load_problems([in_question, in_system])] == [style, style]


@pytest.mark.parametrize(
    "cells",
    [
        {"image": "elsewhere.png", "decoded_image": {"bytes": PNG, "path": None}},
        {"image_1": PNG, "image_2": None},
        {"images": ["data:image/png;base64," + base64.b64encode(PNG).decode()]},
    ],
)
def test_embedded_images(cells):
    assert load_problems([{"question": "Look.", "answer": 1, **cells}])[0].images == (PNG,)


def test_image_paths_start_at_the_file_and_missing_ones_are_reported(save, caplog):
    image = save("set/images/1.png", PNG)
    rows = [{"question": "Look.", "answer": 1, "image": f"images/{n}.png"} for n in (1, 2)]
    assert load_problems(save("set/a.jsonl", rows))[0].images == (image,)
    assert "a.jsonl, line 2: an image is not a file" in caplog.text
