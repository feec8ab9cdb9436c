"""Search by kind, and the validation of its templates."""

import asyncio
import re
from types import SimpleNamespace

import pytest

from stratagem.core.config import parse
from stratagem.core.errors import StratagemError
from stratagem.core.files import Journal
from stratagem.core.problem import Problem
from stratagem.methods.templaterl.build import LibraryBuilder
from stratagem.methods.templaterl.kind_mcts import KindMCTS, KindSearchConfig
from stratagem.methods.templaterl.library_file import as_text, parse_library
from stratagem.methods.templaterl.retrieval import Query, RetrievalConfig, retrieve
from stratagem.methods.templaterl.rollout import GuidanceConfig, TemplateRL
from stratagem.methods.templaterl.runner import TemplateRunner
from stratagem.methods.templaterl.search_config import SearchConfig
from stratagem.methods.templaterl.validated import ValidatedBuilder, beats
from stratagem.methods.writer import Writer
from stratagem.verifiers import Grader
from tests.support import Scripted

ACTIONS = {name: {"prompt": name} for name in "ABC"}
BY_KIND = {"tree": "kind", "actions": ACTIONS, "depth": 2, "iterations": 10, "children": 4}
BY_KIND |= {"exploration": 0.5, "validation": 8, "pcc": "lexical"}


def problems(*kinds, count=12):
    return [
        Problem(id=f"{kind}{n}", question=f"Do {kind} number {n}.", answer="7", kind=kind)
        for n in range(count)
        for kind in kinds
    ]


def model(is_right):
    """`is_right(kind, number, prompts)` decides the answer."""

    def reply(context, params):
        if params.role != "answer":
            return " hm"
        kind, number = re.search(r"Do (\w+) number (\d+)", context[0].text).groups()
        prompts = "".join(span.text.strip() for span in context if span.role == "action")
        return f"{7 if is_right(kind, int(number), prompts) else 8}}}$"

    return Scripted(reply)


def build(sampler, seeds, folder, **config):
    builder = LibraryBuilder(
        sampler, sampler.prompter, Grader(), SearchConfig(**BY_KIND | config), seed=0
    )
    building = ValidatedBuilder(builder).build(seeds, "m", folder / "search.jsonl", "")
    return asyncio.run(building)


def routes(kind, _, prompts):
    return kind == "easy" or prompts == {"x": "AB", "y": "C"}.get(kind)


@pytest.mark.parametrize("tree", [{}, {"tree": "problem", "reward": "verifier", "iterations": 14}])
def test_each_kind_gets_the_path_that_beats_the_unguided_model(tmp_path, caplog, tree):
    seeds, sampler = problems("x", "y", "easy", "hopeless"), model(routes)
    library = build(sampler, seeds, tmp_path, **tree)
    assert {t.name: {k: g.size for k, g in t.gains.items()} for t in library.templates} == {
        "A>B": {"x": 1},
        "C": {"y": 1},
    }
    assert "'easy' get no template: the best template had 100% against 100%" in caplog.text
    assert "'hopeless' get no template: no template" in caplog.text
    spans = (asyncio.run(model(routes).sample(*call)) for call in sampler.calls)
    assert library.search.sampled_tokens == sum(len(span.ids) for span in spans)
    assert parse_library(as_text(library), "").templates == library.templates

    assert build(idle := model(routes), seeds, tmp_path, **tree) == library
    assert not idle.calls

    method = TemplateRL(Writer(sampler, sampler.prompter, 1.0), library, GuidanceConfig())
    guided = [asyncio.run(method.rollout(problem.blind(), 1, 0)) for problem in seeds[:4]]
    assert [each.template for each in guided] == ["A>B", "C", None, None]


def test_a_path_that_works_only_where_it_was_found_is_left_out(tmp_path):
    library = build(model(lambda _, n, prompts: n >= 8 and prompts == "A"), problems("x"), tmp_path)
    assert (library.search.solved > 0, library.templates) == (True, ())
    assert parse_library(as_text(library), "") == library
    assert retrieve(library, Query("?", 1, 1, "x"), 2, RetrievalConfig(), None) == []


def test_seeds_that_the_search_never_tried_do_not_count_as_unsolved(tmp_path):
    library = build(model(routes), problems("easy", count=30), tmp_path, iterations=1)
    assert (library.search.solved, library.search.seeds) == (4, 4)


def test_uct_spends_its_rollouts_on_the_path_that_works_and_stops_once_sure():
    sampler, config = model(routes), SearchConfig(**BY_KIND | {"iterations": 50, "votes": 30})
    runner = TemplateRunner(Writer(sampler, sampler.prompter, 1.0), Grader(), config.actions, 0)
    search = KindMCTS(problems("x"), runner, KindSearchConfig.of(config))
    assert asyncio.run(search.run()).candidates == [("A", "B")]
    assert 30 <= sum(each.correct for each in search.rollouts) < len(search.rollouts) < 70


@pytest.mark.parametrize(
    ("won", "lost", "passes"),
    [(0, 0, False), (4, 0, False), (5, 0, True), (6, 1, False), (7, 1, True)],
)
def test_the_sign_test(won, lost, passes):
    guided = [SimpleNamespace(correct=c) for c in [True] * won + [False] * lost + [True, False]]
    unguided = [SimpleNamespace(correct=c) for c in [False] * won + [True] * lost + [True, False]]
    assert beats(guided, unguided) == passes


def test_a_kind_with_too_few_seeds_is_named(tmp_path, caplog):
    with pytest.raises(StratagemError, match="Raise seeds"):
        build(model(routes), problems("x", "y", count=7), tmp_path)
    build(model(routes), problems("x") + problems("y", count=7), tmp_path)
    assert "get no template: y. Raise seeds" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tree": "kind", "reward": "agreement"}, 'needs reward = "verifier"'),
        ({"tree": "kind", "validation": 0}, "validation above 0"),
    ],
)
def test_settings_that_do_not_fit_are_refused(keys, message):
    with pytest.raises(StratagemError, match=message):
        parse(SearchConfig, keys, "Options")


def test_a_template_that_failed_validation_guides_no_rollout(tmp_path):
    sampler = Scripted(lambda _, params: "7}$" if params.role == "answer" else "It must be 7")
    library = parse_library(as_text(build(sampler, seeds := problems("x"), tmp_path)), "")
    [record] = Journal(tmp_path / "search.jsonl")
    assert record["candidates"] and (library.templates, list(library.actions)) == ((), [*ACTIONS])
    method = TemplateRL(Writer(sampler, sampler.prompter, 1.0), library, GuidanceConfig())
    for rollout in (asyncio.run(method.rollout(seeds[0], n, 0)) for n in range(2)):
        assert (rollout.template, rollout.response[:12]) == (None, "It must be 7")
        assert "action" not in [span.role for span in rollout.spans]
    assert retrieve(library, Query("?", 1, 1, "x"), 2, RetrievalConfig(), None) == []
