"""The limits on costly answers, and the life of the processes that keep them."""

import signal
import subprocess
import sys
import textwrap
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor

import psutil
import pytest

from stratagem.core.errors import StratagemError
from stratagem.data import load_problems
from stratagem.verifiers import Grader, pool

ENDLESS = "(999999^{999999})^{999999}"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture
def workers():
    """The live processes that this test has started."""
    earlier = set(psutil.Process().children())
    return lambda: [child for child in psutil.Process().children() if child not in earlier]


@pytest.fixture
def one_worker(monkeypatch):
    monkeypatch.setattr(pool, "_MOST_WORKERS", 1)


@pytest.fixture
def patch_workers(tmp_path, monkeypatch):
    """Have each new worker run some code before it starts."""

    def patch(code):
        (tmp_path / "sitecustomize.py").write_text(textwrap.dedent(code))
        monkeypatch.syspath_prepend(tmp_path)

    return patch


def write_script(folder, code):
    preamble = (
        "from stratagem.core.problem import Problem\nfrom stratagem.verifiers import Grader\n"
    )
    script = folder / "script.py"
    script.write_text(
        f"{preamble}TWO = Problem(id='1', question='?', answer='2')\n{textwrap.dedent(code)}"
    )
    return [sys.executable, script]


def test_workers_start_only_for_algebra_and_end_on_close(problem, workers):
    with Grader() as grader:
        assert grader.check(problem("0.5"), "1/2").correct
        assert workers() == []
        assert grader.check(problem("2"), r"\sqrt{4}").correct
        assert len(workers()) == 1
        pending = grader.submit(problem("2"), rf"\boxed{{{ENDLESS}}}")
    assert workers() == []
    with pytest.raises(CancelledError):
        pending.result()


@pytest.mark.parametrize("giant", ["7^{7^{7^{7}}}", "(10^{9})!", r"\binom{10^{10}}{10^{9}}"])
def test_a_giant_number_is_refused(grader, problem, giant):
    assert grader.check(problem("2"), giant).status == "timeout"


def test_the_pool_recovers_from_more_costly_answers_than_workers(problem, workers, one_worker):
    with Grader() as grader, ThreadPoolExecutor(2) as threads:
        costly = [ENDLESS, f"{ENDLESS} + 1"]
        verdicts = threads.map(lambda answer: grader.check(problem("2"), answer), costly)
        assert [verdict.status for verdict in verdicts] == ["timeout", "timeout"]
        assert threads.submit(grader.check, problem("2"), r"\sqrt{4}").result().correct
        [worker] = workers()
        worker.kill()
        while worker.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.01)
        assert grader.check(problem("3"), r"\sqrt{9}").correct


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux bounds the address space")
def test_a_memory_hog_and_a_loop_deaf_to_signals_are_cut_off(problem, patch_workers, one_worker):
    patch_workers("""
        import collections, itertools, signal, latex2sympy2_extended as parser
        signal.signal(signal.SIGVTALRM, signal.SIG_IGN)  # As if inherited.
        parse = parser.latex2sympy
        def misbehave(text, **options):
            if text == "m":
                bytes(2**32)
            if text == "n":
                collections.deque(itertools.repeat(0), maxlen=0)
            return parse(text, **options)
        parser.latex2sympy = misbehave
    """)
    with Grader() as grader:
        assert grader.check(problem("2"), "m").status == "timeout"
        [process] = grader._pool._workers
        assert grader.check(problem("2"), "n").status == "timeout"
        assert process.returncode == -signal.SIGVTALRM
        assert grader.check(problem("2"), "1+1").correct


def test_waiting_for_the_processor_does_not_count(problem, patch_workers):
    patch_workers("""
        import time, latex2sympy2_extended as parser
        parse = parser.latex2sympy
        parser.latex2sympy = lambda text, **o: time.sleep(2 * (text == "1+1")) or parse(text, **o)
    """)
    with Grader() as grader:
        assert grader.check(problem("2"), "1+1").correct


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("import math_verify; math_verify.verify = lambda *a, **k: False", "self-check"),
        ("import sys; sys.modules['sympy'] = None", "sympy"),
    ],
)
def test_a_broken_installation_stops_the_run(problem, patch_workers, fault, message):
    patch_workers(fault)
    with Grader() as grader, pytest.raises(StratagemError, match=message):
        grader.check(problem("2"), r"\sqrt{4}")


def test_verdicts_and_the_deadline_hold_in_a_spawned_process(tmp_path):
    command = write_script(
        tmp_path,
        f"""
        import multiprocessing

        def statuses(grader):
            with grader:
                return [grader.check(TWO, answer).status for answer in ("1+1", "1+2", "{ENDLESS}")]

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as processes:
                print(*processes.apply(statuses, [Grader()]))
        """,
    )
    assert subprocess.check_output(command, text=True).split() == ["correct", "wrong", "timeout"]


@posix_only
def test_a_busy_worker_ends_with_its_parent_and_never_runs_its_script(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "sympy.py").write_text("raise SystemExit('the current folder was read')")
    command = write_script(
        tmp_path,
        f"""
        print("script", flush=True)
        grader = Grader()
        correct = grader.check(TWO, "1+1").correct
        grader.submit(TWO, r"\\boxed{{{ENDLESS}}}")
        print(correct, flush=True)
        input()
        """,
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path / "work", **pipes) as parent:
        assert [parent.stdout.readline(), parent.stdout.readline()] == ["script\n", "True\n"]
        [worker] = psutil.Process(parent.pid).children()
        parent.kill()
    for _ in range(1200):
        try:
            if worker.status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.1)
    pytest.fail("the worker outlived its parent")


@posix_only
def test_a_generated_tasks_scorer_runs_under_the_same_limits(one_worker):
    pytest.importorskip("reasoning_gym")
    [countdown] = load_problems("gym/countdown::count=1")
    with Grader() as grader:
        answers = ("9**9**9**9", "(", countdown.answer)
        statuses = [grader.check(countdown, answer).status for answer in answers]
    assert statuses == ["timeout", "wrong", "correct"]
