import pytest

from stratagem.methods.e2c.format import find_missing_boundary, parse
from stratagem.methods.e2c.steps import as_plan, overlap, parse_steps

PLAN, WORK = "1. Add them.\n2. Halve it.", "1. Add them.\n2 + 4 = 6\n2. Halve it.\n\\boxed{3}"


@pytest.mark.parametrize(
    ("shape", "well_formed"),
    [
        ("<EXPLORATION>{p}</EXPLORATION><EXECUTION>{w}</EXECUTION>", True),
        ("\n<EXPLORATION>\n{p}\n</EXPLORATION>\n\n<EXECUTION>\n{w}\n</EXECUTION>\n", True),
        ("{p}</EXPLORATION><EXECUTION>{w}</EXECUTION>", True),
        ("<EXPLORATION>{p}<EXECUTION>{w}</EXECUTION>", True),
        ("<EXPLORATION>{p}</EXPLORATION>{w}", False),
        ("<EXPLORATION>{p}</EXPLORATION><EXECUTION>{w}", False),
        (
            "<EXPLORATION><EXPLORATION>{p}</EXPLORATION></EXPLORATION><EXECUTION>{w}</EXECUTION>",
            False,
        ),
        (
            "<EXPLORATION>{p}<EXECUTION><EXECUTION>{w}</EXECUTION><EXECUTION>1. More</EXECUTION>",
            False,
        ),
        ("Sure! <EXPLORATION>{p}</EXPLORATION><EXECUTION>{w}</EXECUTION>", False),
    ],
)
def test_plan_and_execution_are_found_whatever_the_tags_do(shape, well_formed):
    found = parse(shape.format(p=PLAN, w=WORK))
    assert (found.plan, found.execution, found.adherence) == (PLAN, WORK, 1)
    assert found.well_formed == well_formed


@pytest.mark.parametrize(
    "response",
    [
        "",
        f"<EXPLORATION>{PLAN}\n{WORK}",
        f"<EXPLORATION></EXPLORATION><EXECUTION>{WORK}</EXECUTION>",
        f"<EXPLORATION>Add, then halve.</EXPLORATION><EXECUTION>{WORK}</EXECUTION>",
        f"<EXPLORATION>{PLAN}</EXPLORATION><EXECUTION></EXECUTION>",
    ],
)
def test_no_boundary_or_no_steps_means_no_adherence(response):
    assert (parse(response).adherence, parse(response).well_formed) == (0, False)


@pytest.mark.parametrize(
    "line",
    [
        "1. Add them.", "1) add them", "**1. Add them**", "**1.** Add  them:",
        "Step 1 - Add them", "  (1) ADD THEM!", "1.Add them", "- 1. _Add_ `them`",
        "### Step 1: Add them", r"1. \textbf{Add them}",
        "1. Add them: 2 + 4 = 6", "1. **Add them** to get 6", "1. Add them. That gives 6.",
    ],
)  # fmt: skip
def test_titles_match_under_any_case_markup_and_punctuation(line):
    assert overlap("1. Add them.", line) == 1


@pytest.mark.parametrize(
    "line",
    [
        "3.14 is pi",
        "12.5% of them",
        "3:45 pm it is",
        "2024. A year",
        "12.",
        "1. 5 + 3",
        "10 apples",
    ],
)
def test_a_number_at_the_start_of_a_line_is_not_always_a_step(line):
    assert parse_steps(line) == []


def test_titles_match_one_to_one_over_the_longer_list():
    assert overlap("1. Add.\n2. Add.\n3. Halve.", "1. Add.\n2. Halve.") == pytest.approx(2 / 3)
    assert overlap("1. Add.", "1. Add.\n2. Add.\n3. Add.\n4. Add.") == 0.25
    assert overlap("1. Add.", "1. Add nothing and guess.") == 0
    assert overlap("1. Find a - b.", "1. Find a * b.") == 0


def test_a_persons_plan_is_numbered_for_them():
    assert as_plan("- Add them.\n\nHalve it.\n") == as_plan(PLAN) == PLAN


@pytest.mark.parametrize(
    "end", ["", "</EXPLORATION>", "</EXPLORATION><", "</EXPLORATION>\n", "<EXECUTION>"]
)
def test_the_execution_is_opened_exactly_once(end):
    begun = f"<EXPLORATION>{PLAN}{end}"
    assert parse(f"{begun}{find_missing_boundary(begun)}{WORK}</EXECUTION>").well_formed
