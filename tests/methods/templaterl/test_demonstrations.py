from types import SimpleNamespace

import pytest

import stratagem
from stratagem.core.files import Journal
from stratagem.core.problem import Problem
from stratagem.core.trajectory import Trajectory
from stratagem.methods.templaterl.demonstrations import Demonstrations
from stratagem.methods.templaterl.library import STARTER
from stratagem.rl.samples import demonstration
from tests.support import tiny_prompter

PROMPTER = tiny_prompter()
SEEDS = [Problem(id=kind, question=f"A {kind}?", answer="1", kind=kind) for kind in ("sum", "odd")]


def rollout(kind, template, correct=False, reward=0.0):
    written = Trajectory(Problem(id="", question="?", kind=kind), (), template)
    return SimpleNamespace(
        trajectory=written, verdict=SimpleNamespace(correct=correct), reward=reward
    )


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
def test_only_a_failed_group_is_shown_a_path_of_its_kind_and_template(tmp_path, group, taught):
    journal = Journal(tmp_path / "search.jsonl")
    for seed in SEEDS:
        paths = [
            {"question": seed.question, "template": name, "solution": f"{name}, for {seed.kind}"}
            for name in ("add", "halve", None)
        ]
        journal.append([{"kind": seed.kind, "paths": paths}])
    shown = Demonstrations(journal.path, SEEDS, PROMPTER)
    samples = demonstration(group, shown, 0, 0.5, PROMPTER.end_of_turn)
    assert [PROMPTER.decode(each.target_ids) for each in samples] == [taught] * bool(taught)
    assert all({*s.imitation} == {0.5} and not any(s.advantages) for s in samples)


def test_a_run_whose_rollouts_all_fail_still_learns_from_its_search(recipe, tmp_path, monkeypatch):
    def search(model, models, seeds, config, grader, seed, journal):
        paths = [{"question": p.question, "template": "CoT", "solution": "It is 7."} for p in seeds]
        Journal(journal).append([{"kind": "sum", "paths": paths, "tree": {"children": []}}])
        return STARTER.but(templates=STARTER.templates[:1])

    monkeypatch.setattr("stratagem.stages.library.search", search)
    rows = [{"question": f"Ada has {n} apples.", "answer": 7, "kind": "sum"} for n in range(12)]
    keys = {"stages.before": None, "stages.after": None, "data.train": rows}
    stratagem.run(recipe, tmp_path, keys | {"stages.rl.steps": 1, "stages.rl.imitation": 1})
    [step] = Journal(tmp_path / "rl" / "metrics.jsonl")
    taught = len(PROMPTER.inject("It is 7.", "action").ids) + 1
    assert (step["accuracy"], step["tokens"]["trained"]) == (0, 4 * taught)
