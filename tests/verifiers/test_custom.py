"""Users' verifiers: their forms, their time limit and their failures."""

import asyncio
import json
import logging
import math
import os
import select
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError

import pytest

from stratagem import Problem, StratagemError, load_problems
from stratagem.rl.trl_compat import load_reward
from stratagem.verifiers import Grader
from stratagem.verifiers.base import declared
from tests.reader import stratagem_command
from tests.stand_ins import ChatApi
from tests.support import tiny_prompter
from tests.verifiers.own_verifiers import leaks

OWN = "tests.verifiers.own_verifiers"


def problem_with(verifier, **options):
    row = {"question": "Which?", "value": 2, "word": "neon"}
    return load_problems([row], verifier=verifier, **options)[0]


async def half(problem, response):
    await asyncio.sleep(0)
    return 0.5


@pytest.mark.parametrize(
    ("verifier", "options", "status", "reward"),
    [
        (lambda problem, response: response == problem.columns["word"], {}, "correct", 1),
        (half, {}, "wrong", 0.5),
        (half, {"pass_score": 0.5}, "correct", 0.5),
        (lambda problem, response: half(problem, response), {}, "wrong", 0.5),
        (lambda solution_str, ground_truth=0: ground_truth is None, {}, "correct", 1),
        (lambda solution_str, ground_truth: {"score": solution_str == "neon"}, {}, "correct", 1),
    ],
)
def test_a_verifier_scores_the_reply_and_needs_no_gold(grader, verifier, options, status, reward):
    verdict = grader.grade(problem_with(verifier, **options), "<think>iron</think>neon")
    assert (verdict.extracted, verdict.status, verdict.reward) == ("neon", status, reward)


def spins(problem, response):
    while True:
        pass


async def waits(problem, response):
    await asyncio.sleep(60)


async def exits(problem, response):
    sys.exit(1)


async def cancels(problem, response):
    raise asyncio.CancelledError


def times_out_itself(problem, response):
    raise TimeoutError("the sandbox is down")


@pytest.mark.parametrize(
    ("verifier", "status", "cause"),
    [
        (lambda problem, response: 1 / 0, "error", "ZeroDivisionError"),
        (lambda problem, response: exit(1), "error", "SystemExit"),
        (exits, "error", "SystemExit"),
        (cancels, "error", "CancelledError"),
        (times_out_itself, "error", "TimeoutError"),
        *[(lambda p, r, v=v: v, "error", "from 0 to 1") for v in (None, "1", 2, -1, math.nan)],
        (spins, "timeout", "within 0.2 s"),
        (waits, "timeout", "within 0.2 s"),
    ],
)
def test_a_failure_is_named_counted_and_given_no_reward(verifier, status, cause, caplog):
    problem, threads = problem_with(verifier, verifier_timeout=0.2), threading.active_count()
    with caplog.at_level(logging.WARNING), Grader() as grader:
        verdict = grader.grade(problem, "neon")
    assert (verdict.status, cause in verdict.failure, math.isnan(verdict.reward)) == (
        status,
        True,
        True,
    )
    assert cause in caplog.text and "failed on 1 of 1 responses" in caplog.text
    for _ in range(500):
        time.sleep(0.01 * (threading.active_count() > threads))
    assert threading.active_count() <= threads


def test_a_named_verifier_is_killed_at_its_limit_and_the_next_response_is_judged(grader):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT COUNT(*) FROM n"
    problem = problem_with(f"{OWN}:runs_sql", verifier_timeout=1)
    responses = [endless, "regex", "crash", "SELECT 1 + 1", "SELECT 3", "SELEC"]
    verdicts = [each.result() for each in [grader.submit(problem, r) for r in responses]]
    assert [v.status for v in verdicts] == [
        "timeout",
        "timeout",
        "error",
        "correct",
        "wrong",
        "error",
    ]
    assert verdicts[-1].failure.startswith("OperationalError")


def test_a_class_says_what_the_answer_is_and_which_are_the_same(grader):
    problem = problem_with(f"{OWN}:Words")
    assert [grader.grade(problem, r).status for r in ("so => NEON", "neon")] == [
        "correct",
        "no_answer",
    ]
    assert grader.vote(["iron", "Neon", "neon"], problem=problem).members == (1, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"verifier": "count_down"}, "Did you mean 'countdown'"),
        ({"verifier": f"{OWN}:nothing"}, "has no verifier"),
        ({"verifier": lambda solution_str: 1}, None),
        ({"verifier": lambda answer, response: 1}, "problem.answer is the gold"),
        ({"verifier": lambda a, b, c: 1}, "cannot be called"),
        ({"verifier": 3}, "cannot be called"),
        ({"verifier": lambda guess, gold: 1}, "cannot be called"),
        ({"verifier": "judge"}, "judge=MODEL"),
        ({"verifier": half, "answer_type": "list"}, "Keep one"),
        ({"answer_pattern": "("}, "no regular expression"),
    ],
)
def test_a_verifier_that_cannot_work_is_refused_when_the_data_loads(options, cause):
    rows = [{"question": "Which?", "answer": "neon"}]
    if cause is None:
        assert load_problems(rows, **options)[0].verifier
        return
    with pytest.raises(StratagemError, match=cause):
        load_problems(rows, **options)


@pytest.mark.parametrize(
    "function",
    [
        lambda solution_str, ground_truth: float(ground_truth in solution_str),
        lambda data_source, solution_str, ground_truth, extra_info=None: (
            ground_truth in solution_str
        ),
        lambda solution_str, ground_truth=None, **kwargs: str(ground_truth) in solution_str,
        lambda data_source=None, solution_str="", ground_truth="?": ground_truth in solution_str,
        lambda solution_str, **kwargs: kwargs["ground_truth"] in solution_str,
        lambda p, text: p.answer in text,
        lambda prompt, completion: prompt.answer in completion,
    ],
)
def test_a_reward_gets_what_its_names_ask_for(function):
    problems = [Problem(id="", question="?", answer="7")] * 2
    assert load_reward(function)(problems, [[], []], ["it is 7", "8"], [[], []]) == [1, 0]


@pytest.mark.parametrize(
    ("response", "truncated", "answer"),
    [
        ("RESULT: 4\nNo.\nRESULT: 45 \nBye", False, "45"),
        ("<think>RESULT: 4</think>\\boxed{5}", False, None),
        ("RESULT: 4", True, None),
        ("RESULT: 4\nAnd", True, "4"),
    ],
)
def test_a_pattern_finds_a_tasks_own_answer_line(response, truncated, answer):
    problem = Problem(id="", question="", answer_pattern=r"^RESULT: (.+)$")
    assert declared(problem, response, truncated) == answer


def test_a_task_with_its_own_form_is_not_asked_for_a_box_unless_the_user_asks():
    problem, default = problem_with(half), tiny_prompter()
    assert (default.messages(problem)[0]["content"], default.cue(problem)) == ("Which?", ("", ""))
    asking = tiny_prompter(instruction="End with \\boxed{}.")
    assert "boxed" in asking.messages(problem)[0]["content"] and "boxed" in asking.cue(problem)[0]


@pytest.mark.parametrize(
    ("answer", "correct"),
    [
        *[(each, True) for each in ("3 * 5 + 7", r"7 + (5 \times 3) = 22", "22 = 5 x 3 + 7")],
        *[(each, False) for each in ("22", "3 * 5 + 7 = 23", "3 * 5 + 7 + 0", "3 * 5 + 7 or 1")],
        *[
            (each, False)
            for each in ("7 + 5 + 5 + 5", "3 * 7", "7 / (3 - 3)", "3 ** 5 ** 7", "(" * 299)
        ],
    ],
)
def test_countdown_wants_each_number_once_and_the_target(grader, answer, correct):
    row = {"question": "Make 22.", "nums": [3, 5, 7], "target": 22}
    [problem] = load_problems([row], verifier="countdown")
    assert grader.grade(problem, f"<answer>{answer}</answer>").correct is correct


def test_countdown_divides_exactly_and_leaves_out_rows_without_a_puzzle(grader):
    rows = [
        {"question": "Make 24.", "numbers": "3, 3, 8, 8", "target": 24},
        {"question": "?", "target": 1},
    ]
    problems = load_problems(rows, verifier="countdown")
    assert grader.gradable(problems) == [True, False]
    assert grader.grade(problems[0], r"\boxed{8 / (3 - \frac{8}{3})}").correct


def test_an_attribute_of_the_verifiers_own_is_not_its_time_limit(grader):
    class Patient:
        timeout = 0.001

        def __call__(self, problem, response):
            return time.sleep(0.05) or True

    assert grader.grade(problem_with(Patient()), "neon").correct


@pytest.fixture
def pipe(tmp_path):
    """A named pipe, and a function that reads it: b"" once no process holds it any more."""
    os.mkfifo(path := tmp_path / "pipe")
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    yield str(path), lambda: select.select([reader], [], [], 10)[0] and os.read(reader, 1)
    os.close(reader)


def test_the_limit_ends_a_verifier_that_waits_for_a_forked_child(grader, pipe):
    path, read = pipe
    pending = grader.submit(problem_with(f"{OWN}:forks", verifier_timeout=0.5), path)
    assert (pending.result(10).status, read(), read()) == ("timeout", b"!", b"")


def test_no_process_outlives_a_command_that_is_killed(tmp_path, pipe):
    (path, read), file = pipe, tmp_path / "cases.jsonl"
    file.write_text(json.dumps({"response": path}))
    command = [sys.executable, "-m", "stratagem", "grade", f"{file}::verifier={OWN}:forks"]
    with subprocess.Popen(command) as process:
        assert read() == b"!"
        process.kill()
        assert read() == b""


def test_what_a_verifier_prints_stays_out_of_the_results(tmp_path, capsys):
    (file := tmp_path / "rows.jsonl").write_text('{"question": "Which?", "response": "neon"}')
    source = f"{file}::verifier={OWN}:chatters"
    stratagem_command("grade", source, "--json")
    with ChatApi(lambda _: "neon") as api:
        stratagem_command("eval", "--model", api.url, "--data", source, "--json")
    out, err = capsys.readouterr()
    assert (len([*map(json.loads, out.splitlines())]), err.count("may print")) == (2, 2)


@pytest.mark.parametrize("verifier", [lambda problem, response: True, f"{OWN}:Words"])
def test_a_reply_that_was_cut_off_is_not_scored_as_whole(grader, verifier):
    problem = problem_with(verifier)
    assert grader.grade(problem, "The answer is => neon").correct
    assert grader.grade(problem, "The answer is => neon", truncated=True).status == "no_answer"


def test_an_answer_that_was_closed_before_the_cut_is_scored(grader):
    assert grader.grade(problem_with(half), r"\boxed{1}, as", truncated=True).score == 0.5


@pytest.mark.parametrize("verifier", [leaks, f"{OWN}:leaks"])
def test_an_errors_text_is_shown_and_not_stored(verifier, caplog):
    with Grader() as grader:
        record = grader.grade(problem_with(verifier), "neon").record()
    assert record["failure"].startswith("PermissionError: raised in own_verifiers.py, line")
    assert "made-up-key" in caplog.text and "made-up-key" not in json.dumps(record)


async def blocks(problem, response):
    async def in_a_task():
        time.sleep(float(response))

    await asyncio.gather(in_a_task())
    await asyncio.sleep(0.01)
    return True


def statuses(responses, limit):
    problem = problem_with(blocks, verifier_timeout=limit)
    with Grader() as grader:
        return [each.result(30).status for each in [grader.submit(problem, r) for r in responses]]


def test_an_async_verifiers_limit_does_not_count_the_time_that_other_calls_block():
    assert statuses(["0.03"] * 30, 0.5) == ["correct"] * 30


def test_an_async_verifier_that_blocks_for_good_times_out_alone():
    assert statuses(["0", "600", "0", "0"], 0.5) == ["correct", "timeout", "correct", "correct"]


def test_async_calls_overlap_on_one_loop():
    barrier = asyncio.Barrier(8)

    async def meets(problem, response):
        return await barrier.wait() >= 0

    problem = problem_with(meets)
    with Grader() as grader:
        assert all(
            each.result().correct for each in [grader.submit(problem, r) for r in "abcdefgh"]
        )


@pytest.mark.parametrize("verifier", [waits, spins])
def test_closing_does_not_wait_for_a_verifier(verifier):
    with Grader() as grader:
        pending = grader.submit(problem_with(verifier, verifier_timeout=600), "neon")
        time.sleep(0.05)
    with pytest.raises(CancelledError):
        pending.result(10)
