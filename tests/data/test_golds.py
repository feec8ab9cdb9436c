import numpy
import pytest

from stratagem.data import load_problems


def read(**cells):
    return load_problems([{"question": "What is it?", **cells}])[0]


@pytest.mark.parametrize(
    ("stored", "gold"),
    [
        (0, "0"),
        ("0", "0"),
        (-0.0, "0"),
        (27.0, "27"),
        ("142.0", "142"),
        ("025", "25"),
        ("000", "0"),
        (1e-07, "0.0000001"),
        (4.5e33, "4.5e33"),
        ("1.2E+03", "1200"),
        (10**30, "1" + "0" * 30),
        (False, "False"),
        (numpy.int64(7), "7"),
        (["2"], "2"),
        (numpy.array(["$2$"]), "2"),
        (["1", "2"], "1, 2"),
        (r"['\\frac{1}{2}']", r"\frac{1}{2}"),
        (r"['\frac{1}{2}']", r"\frac{1}{2}"),
        ('["73"]', "73"),
        ({"question": "What is it?", "target": "70"}, "70"),
        ("It costs <<2*3=6>>6.\n#### 2,125", "2125"),
        ("#### -10", "-10"),
        (r"So $\boxed{\frac{1}{2}}$.", r"\frac{1}{2}"),
        ("$69$,$84$", "69, 84"),
        (r"$(-\infty, 0) \cup\{1\}$.", r"(-\infty, 0) \cup\{1\}"),
        ("9 (apples)", "9"),
        ("-(1/3) (pies)", "-(1/3)"),
        ("\N{MINUS SIGN}\N{FULLWIDTH DIGIT FIVE}", "-5"),
    ],
)
def test_int_float_padded_list_nested_and_marked_golds_load_properly(stored, gold):
    assert read(answer=stored).answer == gold


@pytest.mark.parametrize(
    "gold",
    [
        *("1,-2", "25,100,55", "(2,251,252)", "[2014, 2016]", "-(1/3)", "3:30 p.m.", "0101"),
        *("4.5e33", "0.50", "2²", r"\$18.90", "$18", "$x$ or $y$", "None", "2 (mod 5)", "{1, 2}"),
    ],
)
def test_golds_that_only_resemble_a_wrapping_are_left_alone(gold):
    assert read(answer=gold).answer == gold


@pytest.mark.parametrize("stored", [None, "", " ", float("nan"), [], "[]", "#DIV/0!", "x\n#### "])
def test_a_row_with_an_empty_answer_loads_without_one(stored):
    assert read(answer=stored).answer is None


@pytest.mark.parametrize(
    ("solution", "gold"),
    [
        (r"First $\boxed{1}$, but in fact $\boxed{\{2\}}$.", r"\{2\}"),
        (r"The roots are $\boxed{1}, \boxed{2}$.", "1, 2"),
        (r"It is $\boxed 9$.", "9"),
        (r"It is $\boxed{}$.", None),
        (r"It is $\boxed{\frac{1}{2}$.", None),
        ("So $\\boxed{a+$ $b\n}$.", "a+ b"),
        ("#### Step 1\nAdd them up to reach a sum of 5.", None),
        ("Add them.\nThe answer is: 5", "5"),
        ("Add them. <answer> 5 </answer>", "5"),
        ("34", "34"),
        (["One way gives \\boxed{3}.", "So does another: \\boxed{3}."], "3"),
    ],
)
def test_without_an_answer_column_the_gold_is_what_the_solution_marks(solution, gold):
    assert read(solution=solution).answer == gold


def test_working_in_the_answer_column_becomes_the_solution():
    assert read(answer="2 * 3 = <<2*3=6>>6\n#### 6").solution == "2 * 3 = 6\n#### 6"
    assert read(answer=r"\boxed{6}").solution is None


def test_a_list_that_may_hold_alternatives_is_reported(caplog):
    read(answers=["Paris", "Paris, France"])
    assert "item 1: the answer is a list" in caplog.text


def test_an_answer_column_outranks_the_solution():
    assert read(answer="3", solution=r"\boxed{4}").answer == "3"


def test_latex_whose_backslash_json_swallowed_is_restored(save):
    path = save("a.jsonl", r'{"question": "2 \times 3?", "answer": "\frac{12}{2}"}')
    (problem,) = load_problems(path)
    assert (problem.question, problem.answer) == (r"2 \times 3?", r"\frac{12}{2}")


def test_tolerances():
    assert read(answer="1.5", answer_type="Numerical", error="1e-1").tolerance == 0.1
    assert read(answer="1.2", answer_type="float", precision=1.0).tolerance == 0.05
    assert read(answer="1.5", tolerance=0.01).tolerance == 0.01
    assert read(answer="1.5", error="3").tolerance is None
