from functools import cache
from pathlib import Path

import pytest

from stratagem.data import audit, expand_sources, load_problems


@pytest.fixture(scope="module")
def load(shared):
    return cache(lambda name: load_problems(f"{shared}/data/{name}"))


@pytest.mark.parametrize(
    ("name", "rows", "unanswered", "golds"),
    [
        ("aime24", 30, 0, {7: "25"}),
        ("aime25", 30, 0, {19: r"336^\circ"}),
        ("amc23", 40, 0, {0: "27", 15: "-1"}),
        ("dapo_math_17k", 3000, 0, {2: "-3"}),
        ("gaokao2023en", 385, 2, {8: "48, 384", 169: "A", 167: None}),
        ("geometry3k", 60, 0, {0: "B"}),
        ("gsm8k", 8792, 0, {146: "2125", 489: "-10"}),
        ("math500", 500, 0, {25: "1,-2", 459: r"\$18.90"}),
        ("math_train", 7500, 2, {0: "0", 1655: "2", 1707: "9"}),
        ("mathvision", 40, 0, {0: "6", 4: "A"}),
        ("mawps/test.jsonl", 2065, 0, {0: "43", 288: "0.6666666667"}),
        ("medmcqa", 300, 0, {0: "C"}),
        ("medqa", 500, 0, {0: "B", 300: "C"}),
        ("minerva_math", 272, 0, {1: "4.5e33", 86: r"I(0) e^{-\frac{t}{R C}}"}),
        ("mmlu_medical", 1119, 0, {0: "D"}),
        ("mmlu_pro", 560, 0, {0: "I"}),
        ("olympiadbench", 675, 0, {0: "2", 13: "69, 84", 113: "(2,251,252)"}),
        ("verl_deepscaler", 1209, 1, {265: None}),
    ],
)
def test_every_set_loads_with_no_options(load, name, rows, unanswered, golds):
    problems = load(name)
    assert len({problem.id for problem in problems}) == len(problems) == rows
    assert sum(problem.answer is None for problem in problems) == unanswered
    assert {index: problems[index].answer for index in golds} == golds
    style = {"dapo_math_17k": "answer_line", "verl_deepscaler": "boxed"}.get(name)
    assert {(problem.answer_style, problem.system) for problem in problems} == {(style, None)}


def test_dapo_has_repeats_and_one_contradiction(load):
    findings = audit(load("dapo_math_17k"))
    assert (findings.total, findings.unique) == (3000, 2949)
    assert findings.messages()[0].endswith("train_sample.parquet, row 36, row 180.")


def test_images_and_tolerances_come_along(load):
    pictured = [*load("geometry3k"), *load("mathvision")]
    assert all(len(p.images) == 1 and Path(p.images[0]).is_file() for p in pictured)
    assert load("olympiadbench")[316].tolerance == 0.1


def test_benchmarks_read_local_copies(shared):
    assert len(load_problems(f"math::path={shared}/data/math_train,level=3-5")) == 5586
    members = expand_sources(f"e2c_medical::path={shared}/data")
    sizes = [len(load_problems(member)) for member in members]
    assert sizes == [500, 300, 135, 265, 144, 173, 100, 272]
