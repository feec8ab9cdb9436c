import pytest

from stratagem.data import audit, load_problems, overlap_key


def problems(*pairs, **cells):
    return load_problems([{"question": q, "answer": a, **cells} for q, a in pairs])


def found(findings):
    return {name: count for name, count in findings.counts().items() if count}


def test_repeated_prompts_are_reported_as_unique_and_total_counts():
    findings = audit(problems(*[("One?", 1), ("Two?", 2)] * 100))
    assert found(findings) == {"total": 200, "unique": 2, "kept": 2, "duplicate": 198}
    assert findings.messages() == [
        "198 of 200 rows have the same question as an earlier row: "
        "the list, item 3, item 4, item 5, item 6, item 7, and 193 more."
    ]


def test_contradictory_duplicates_are_all_left_out():
    findings = audit(problems(("A?", 64), ("B?", "0.5"), ("A? ", 6), ("B?", "1/2")))
    assert [problem.question for problem in findings.kept] == ["B?"]
    assert "different answer: the list, item 1, item 3." in findings.messages()[0]


def test_the_same_question_with_other_options_or_images_is_another_problem():
    rows = [
        *problems(("Which?", "A"), choices=["x", "y"]),
        *problems(("Which?", "B"), choices=["y", "z"]),
        *problems(("Which?", "B"), choices=["y", "z"], image=b"picture"),
    ]
    assert audit(rows).kept == rows


def test_empty_and_ungradable_golds_are_counted_at_load_and_never_kept():
    rows = problems(("A?", ""), ("A?", 0), ("B?", "???"), ("Long?", 1))
    findings = audit(
        rows,
        gradable=lambda some: [problem.answer != "???" for problem in some],
        too_long=lambda some: [problem.question == "Long?" for problem in some],
    )
    assert findings.kept == [rows[1]]
    counts = findings.counts()
    assert (counts["no_answer"], counts["ungradable"], counts["too_long"]) == (1, 1, 1)
    assert [message[-7:] for message in findings.messages()] == ["item 1.", "item 3.", "item 4."]


def test_answers_can_be_optional():
    rows = problems(("A?", None))
    assert audit(rows, need_answers=False, gradable=lambda some: [False]).kept == rows


def test_overlap_is_found_under_another_sets_instruction():
    rows = problems(
        (r"What is  2+3? Let's think step by step and output the answer within \boxed{}.", 5),
        (
            "Solve the following math problem step by step. The last line of your response should "
            "be of the form Answer: $Answer (without quotes) where $Answer is the answer to the "
            'problem.\n\nWhat is 2+3?\n\nPut your answer on its own line after "Answer:".',
            5,
        ),
        ("What is 2-3?", -1),
    )
    findings = audit(rows, held_out=problems(("what is 2 + 3?", 5)))
    assert (findings.kept, findings.counts()["overlap"]) == (rows[2:], 2)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("What is 2 + 3?", "what is 2+3"),
        ("What is 2 + 3?", "What is $2+3$ ?"),
        ("Ann has 5. How many are left? Say why!", "Ann has 5.\nHow many are left  Say why"),
        ('Is Ann\'s "half" -2?', "Is Ann\u2019s \u201chalf\u201d \u22122?"),
        (r"Is \(x\) 5\%? Find $2 \times \dfrac{1}{2}$.", "Is x 5%? Find 2 \u00d7 \\frac{1}{2}"),
        ("Is $x$? Then say so.", "Is x Then say so"),
        ("三加五等于几\uff1f", "三加五等于几"),
    ],
)
def test_a_copy_that_is_typeset_otherwise_overlaps(first, second):
    assert not audit(problems((first, 1)), held_out=problems((second, 1))).kept


def test_different_questions_do_not_overlap():
    sums = [
        "2 + 3",
        "2 - 3",
        "2 * 3",
        "-2 + 3",
        "2.3",
        "23",
        "2 3",
        "2, 3",
        ".23",
        "23!",
        "2\u00b3",
    ]
    sums += ["0.3", "0.3...", "f(x)", "f'(x)", "x < 2", "x > 2", "2 ? 6 8", "2 6 ? 8", "n!", "n"]
    keys = {overlap_key(problem) for problem in problems(*((f"What is {s}?", 1) for s in sums))}
    assert len(keys) == len(sums)


def test_of_two_copies_the_one_with_an_answer_is_kept():
    rows = problems(("A?", None), ("A?", 1))
    assert audit(rows, need_answers=False).kept == rows[1:]
