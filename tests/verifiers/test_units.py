"""Which words may follow a number whose gold has none."""

import pytest

from stratagem import Problem

EGGS = "Janet's gross income is false: she halved thirty boxes and reversed each berry. How many?"


@pytest.mark.parametrize("question", ["", EGGS])
@pytest.mark.parametrize(
    "answer",
    [
        *(r"18\text{K}", r"\$18\text{M}", r"\$18\text{m}", "18 gross", "18 halved", "18 reversed"),
        *("18 sixteenths", "18 times thirty", r"18\text{ is false}", "18_{16}", r"18\text{ab}"),
        *("18 twenties", "18 quarters", "18 bazillion", r"18\text{ boxes doubled}", "18 mod seven"),
    ],
)
def test_any_other_word_makes_the_answer_wrong(grader, question, answer):
    problem = Problem(id="", question=question, answer="18")
    assert grader.grade(problem, rf"\boxed{{{answer}}}").status == "wrong"


@pytest.mark.parametrize(
    ("answer", "question", "other"),
    [
        ("18 berries", EGGS, "How many nails?"),
        (r"18 \text{ more eggs per day}", "She lays an egg. How many?", EGGS),
        (r"18 \mathrm{K}", "Find the temperature.", "Find the price."),
        (r"18 \text{ M}", "Find the concentration.", "Find the population."),
        ("18_{16}", "Write 24 in base $16$.", "Write 24 in base 12."),
        ("18 Äpfel", "Wie viele Äpfel hat sie?", "Wie viele Birnen hat sie?"),
        ("18 个苹果", "她有多少个苹果", "她有多少个梨子"),
    ],
)
def test_a_word_of_the_question_may_follow(grader, answer, question, other):
    problems = [Problem(id="", question=text, answer="18") for text in (question, other)]
    assert [grader.check(problem, answer).correct for problem in problems] == [True, False]


@pytest.mark.parametrize(
    "unit", ["square feet", "km/h", "kPa", "kWh", "years old", "centuries", "people", "times"]
)
def test_a_known_unit_may_follow_whatever_was_asked(grader, unit):
    assert grader.check(Problem(id="", question=EGGS, answer="18"), rf"18 \text{{ {unit}}}").correct
