import pytest

from stratagem.data import load_problems

COLOURS = ("red", "green", "blue")


def rows(*answers, choices=COLOURS):
    return [{"question": "Which?", "choices": choices, "answer": answer} for answer in answers]


def letters(source, **options):
    return [problem.answer for problem in load_problems(source, **options)]


@pytest.mark.parametrize(
    "cells",
    [
        {"options": list(COLOURS), "answer": "B", "answer_index": 1},
        {"options": {"C": "blue", "A": "red", "B": "green"}, "answer_idx": "B", "answer": "green"},
        {"options": {"A": "red", "B": "green", "C": 'blue\n"', "D": None}, "answer": "(B)"},
        {"options": "['red', 'green', 'blue']", "answer": "b"},
        {"options": "['red' 'green'\n 'blue']", "answer": "B."},
        {"options": '{"A": "red", "B": "green", "C": "blue"}', "answer": "B. green"},
        {"options": "A. red B. green C. blue", "answer": "Green"},
        {"options": "red | green | blue", "answer": r"\boxed{B}"},
        {"options": ["A)red", "B)green", "C)blue"], "correct": "B"},
        {"choices": {"text": list(COLOURS), "label": ["1", "2", "3"]}, "answerKey": "2"},
        {"choices": [{"label": c, "text": t} for c, t in zip("ABC", COLOURS, strict=True)],
         "answer": "B"},
        {"A": "red", "B": "green", "C": "blue", "D": "", "Answer": "B"},
        {"Option 1": "red", "Option 2": "green", "Option 3": "blue", "Correct answer": 2},
        {"ending0": "red", "ending1": "green", "ending2": "blue", "label": 1},
        {"choices": list(COLOURS), "solution": r"Grass is, so \boxed{B}."},
    ],
)  # fmt: skip
def test_options_as_lists_dicts_or_columns(cells):
    (problem,) = load_problems([{"question": "Which?", **cells}])
    assert (problem.choices, problem.answer) == (COLOURS, "B")


def test_rows_may_call_their_options_by_different_names():
    source = [*rows("A"), {"question": "Which?", "options": COLOURS, "answer": "B"}]
    assert [problem.choices for problem in load_problems(source)] == [COLOURS, COLOURS]


def test_numbers_that_show_their_base_need_no_option():
    assert letters(rows(0, 1, 2)) == letters(rows(1.0, "2", 3)) == ["A", "B", "C"]


def test_numbers_that_fit_both_bases_ask_for_the_option(refusal):
    medmcqa = [{"question": "Which?", "opa": "w", "opb": "x", "opc": "y", "opd": "z", "cop": 2}]
    message = refusal(medmcqa)
    assert all(part in message for part in ("item 1", "'cop'", "label_base=0", "label_base=1"))
    assert (letters(medmcqa, label_base=0), letters(medmcqa, label_base=1)) == (["C"], ["B"])


def test_numbers_that_fit_neither_base_are_refused(refusal):
    assert "item 3: '3'" in refusal(rows(0, 0, 3))


def test_a_number_that_is_also_an_option_asks_for_the_option(refusal):
    source = rows(3, choices=["3", "5", "7"])
    assert "label_base=text" in refusal(source)
    assert letters(source, label_base="text") == ["A"]


def test_an_answer_that_is_a_letter_is_text_where_the_other_rows_are():
    source = [*rows("97", choices=["97", "102"]), *rows("A", choices=["C", "B", "A"])]
    assert letters([*source, *rows("12", choices=None)]) == ["A", "C", "12"]


def test_a_hidden_or_stray_label_leaves_its_row_without_an_answer(caplog):
    assert letters(rows(-1, -1)) == [None, None]
    assert letters(rows("A", "B", "F")) == ["A", "B", None]
    assert "item 3: the answer names no single option" in caplog.text


def test_answer_columns_that_disagree_give_no_answer(caplog):
    source = [{**row, "answer_index": 0} for row in rows("A", "B")]
    assert letters(source) == ["A", None]
    assert "item 2: the answer columns name different options" in caplog.text


def test_options_are_shuffled_with_the_answer_by_seed():
    wrong = {f"Incorrect Answer {number}": f"wrong {number}" for number in (1, 2, 3)}
    gpqa = [{"Question": "Which?", "Correct Answer": f"{n}.0", **wrong} for n in range(40)]
    problems = load_problems(gpqa, seed=1)
    assert [p.choices["ABCD".index(p.answer)] for p in problems] == [f"{n}.0" for n in range(40)]
    assert {problem.answer for problem in problems} == set("ABCD")
    assert problems == load_problems(gpqa, seed=1) != load_problems(gpqa, seed=2)


def test_operands_are_not_taken_for_options(refusal):
    assert letters([{"question": "2+3?", "a": 2, "b": 3, "answer": 5}]) == ["5"]
    three = [{"question": "2+3+4?", "a": 2, "b": 3, "c": 4, "answer": 9}]
    assert "choices=none" in refusal(three)
    assert letters(three, choices="none") == ["9"]
