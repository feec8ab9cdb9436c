from types import SimpleNamespace

import pytest

import stratagem
from stratagem.core.files import Journal
from stratagem.core.problem import Problem
from stratagem.core.trajectory import Span, Trajectory
from stratagem.methods.rollouts import Rollout
from stratagem.methods.templaterl.library import STARTER
from stratagem.rl.config import RolloutConfig
from stratagem.rl.imitation import Demonstrations
from tests.rl.test_advantages import to_samples
from tests.support import tiny_prompter

PROMPTER = tiny_prompter()
SEEDS = [Problem(id=kind, question=f"A {kind}?", answer="1", kind=kind) for kind in ("sum", "odd")]


def rollout(kind, template, correct=False, reward=0.0):
    problem = Problem(id="", question="?", kind=kind)
    written = Trajectory(problem, (Span(role="prompt", ids=(5,)),), template)
    return Rollout(problem, written, SimpleNamespace(correct=correct), reward=reward)


def stored(problem, template, text):
    spans = (PROMPTER.prompt(problem), PROMPTER.inject(text, "action"))
    return Trajectory(problem, spans, template).record()


@pytest.mark.parametrize(
    ("group", "taught"),
    [
        ([rollout("sum", "add")], "add, for sum<end>"),
        ([rollout("odd", "new"), rollout("odd", "halve")], "halve, for odd<end>"),
        ([rollout("sum", "add"), rollout("sum", "add", correct=True)], None),
        ([rollout("sum", "add", reward=None)], None),
        ([rollout("sum", "new"), rollout("sum", None)], None),
        ([], None),
    ],
)
def test_only_a_failed_group_is_shown_a_rollout_of_its_kind_and_template(group, taught):
    records = [
        stored(seed, name, f"{name}, for {seed.kind}")
        for seed in SEEDS
        for name in ("add", "halve", None)
    ]
    shown = {"demonstrations": Demonstrations(records, SEEDS, PROMPTER)}
    found = to_samples(
        group, RolloutConfig(imitation=0.5), end_of_turn=PROMPTER.end_of_turn, **shown
    )
    samples = [each for each in found if each.target_ids]
    assert [PROMPTER.decode(each.target_ids) for each in samples] == [taught] * bool(taught)
    assert all(s.weights == {"ce": [0.5] * len(s.target_ids)} for s in samples)


def test_a_run_whose_rollouts_all_fail_still_learns_from_its_search(recipe, tmp_path, monkeypatch):
    def search(model, seeds, config, grader, seed, journal, examples):
        found = [stored(problem, "CoT", "It is 7.") for problem in seeds]
        Journal(journal).append([{"kind": "sum", "rollouts": found, "tree": {"children": []}}])
        return STARTER.but(templates=STARTER.templates[:1])

    monkeypatch.setattr("stratagem.stages.library.search", search)
    rows = [{"question": f"Ada has {n} apples.", "answer": 7, "kind": "sum"} for n in range(12)]
    keys = {"stages.before": None, "stages.after": None, "data.train": rows}
    stratagem.run(recipe, tmp_path, keys | {"stages.rl.steps": 1, "stages.rl.imitation": 1})
    [step] = Journal(tmp_path / "rl" / "metrics.jsonl")
    taught = len(PROMPTER.inject("It is 7.", "action").ids) + 1
    assert (step["accuracy"], step["tokens"]["trained"]) == (0, 4 * taught)
