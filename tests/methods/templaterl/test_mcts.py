import asyncio
import math
from dataclasses import replace

import pytest

from stratagem.core.errors import StratagemError
from stratagem.core.problem import Problem
from stratagem.methods.templaterl.build import LibraryBuilder
from stratagem.methods.templaterl.mcts import MCTS, Node, uct_score
from stratagem.methods.templaterl.search_config import SearchConfig
from stratagem.methods.writer import Writer
from stratagem.verifiers import Grader
from tests.support import Scripted

PROBLEM = Problem(id="1", question="Ada has 3 apples and buys 4. How many?", answer="7")


def model_that_needs(*wanted, otherwise=None):
    """It answers 7 once the `wanted` actions open the path, and guesses before."""

    def reply(context, params):
        if context[-1].role != "cue":
            return " hm"
        taken = tuple(span.action for span in context if span.role == "action")
        guess = otherwise or 100 + params.seed % 900
        return f"{7 if taken[: len(wanted)] == wanted else guess}}}$"

    return Scripted(reply)


def search(sampler, problem=PROBLEM, **config):
    writer = Writer(sampler, sampler.prompter, 0.8)
    return MCTS(problem, writer, Grader(), SearchConfig(**config), seed=0)


def test_it_finds_the_path_that_works_and_stops_where_the_answers_agree():
    best = asyncio.run(search(model_that_needs("SA", "OST"), iterations=30, children=5).run())
    assert (best.actions, best.answer, best.reward) == (("SA", "OST"), "7", 1.0)
    assert not best.children


def test_paths_obey_the_order_rules_and_the_depth():
    tree = search(model_that_needs("never"), iterations=40, children=5, depth=3, votes=2)
    assert asyncio.run(tree.run()) is None
    paths = [node.actions for node in tree.root.walk()][1:]
    assert len(paths) == len(set(paths))
    assert max(map(len, paths)) == 3
    assert not any(path[0] == "SR" or "CoT" in path[:-1] for path in paths)
    assert tree.root.visits == 40


def test_no_step_or_vote_is_sampled_twice():
    sampler = model_that_needs("never")
    asyncio.run(search(sampler, iterations=25, depth=2).run())
    assert len({params.seed for _, params in sampler.calls}) == len(sampler.calls)


def test_agreement_on_a_wrong_answer_does_not_count_with_a_gold_and_stands_in_without():
    sampler = model_that_needs("never", otherwise=5)
    assert asyncio.run(search(sampler).run()) is None
    assert asyncio.run(search(sampler, replace(PROBLEM, answer=None)).run()).answer == "5"


def test_one_answer_among_missing_ones_is_no_consensus():
    replies = iter(["7}$"])
    sampler = Scripted(lambda context, _: next(replies, "") if context[-1].role == "cue" else " hm")
    best = asyncio.run(search(sampler, iterations=1, depth=1).run())
    assert best.reward == 1 / 8


def test_selection_takes_unvisited_children_first_and_then_the_highest_bound():
    tree = search(model_that_needs())
    often, seldom, never = (
        Node(tree.root.trajectory, visits=visits, value=value)
        for visits, value in [(8, 0.9), (2, 0.1), (0, 0.0)]
    )
    tree.root.children, tree.root.expanded, tree.root.visits = [often, seldom, never], True, 10
    assert tree.select()[-1] is never
    tree.root.children.pop()
    scores = [uct_score(child, tree.root, 2.0) for child in (often, seldom, never)]
    assert scores == pytest.approx([1.9730, 2.2460, math.inf], abs=1e-4)
    assert tree.select()[-1] is seldom
    tree.config = tree.config.but(exploration=1.0)
    assert tree.select()[-1] is often


def test_backup_moves_each_parent_towards_its_child():
    tree = search(model_that_needs(), backup_rate=0.25)
    path = [Node(tree.root.trajectory, value=value, reward=0.8) for value in (0.4, 0.2, 0.0)]
    tree.backpropagate(path)
    assert [node.value for node in path] == pytest.approx([0.3875, 0.35, 0.8])
    assert [node.visits for node in path] == [1, 1, 1]


@pytest.mark.parametrize(("longer_reward", "length"), [(0.85, 1), (0.95, 3)])
def test_the_best_trace_trades_reward_against_length(longer_reward, length):
    tree = search(model_that_needs())
    tree.root.children = [
        Node(tree.root.trajectory, ("OST",) * count, terminal=True, answer="7", reward=reward)
        for count, reward in [(3, longer_reward), (1, 0.8)]
    ]
    assert len(tree.best_trace().actions) == length


def build(sampler, problems, journal, conditions="same"):
    config = SearchConfig(children=4, pcc="lexical")
    builder = LibraryBuilder(sampler, sampler.prompter, Grader(), config, seed=0)
    return asyncio.run(builder.build(problems, "scripted", journal, conditions))


def test_equal_paths_merge_unsolved_seeds_are_counted_and_finished_searches_are_kept(tmp_path):
    problems = [
        PROBLEM,
        replace(PROBLEM, question="Add 1, 1, 2, 2 and 1."),
        replace(PROBLEM, question="Add 4 and 4.", answer="8"),
    ]
    library = build(model_that_needs("DC"), problems, tmp_path / "search.jsonl")
    assert [(t.name, t.support, t.pcc) for t in library.templates] == [("DC", 2, 3.5)]
    assert (library.search.seeds, library.search.solved) == (3, 2)
    assert library.templates[0].example.answer == "7"

    idle = model_that_needs("SA")
    assert build(idle, problems, tmp_path / "search.jsonl") == library
    assert not idle.calls
    assert build(idle, problems, tmp_path / "search.jsonl", "other").templates[0].name == "SA"


def test_a_search_that_solves_nothing_says_what_to_change(tmp_path):
    with pytest.raises(StratagemError, match=r"solved none of the 1 .* raise seeds"):
        build(model_that_needs("never"), [PROBLEM], tmp_path / "search.jsonl")


def test_under_the_verifier_a_confident_wrong_path_earns_nothing_and_goes_on():
    sampler = model_that_needs("SA", "OST", otherwise=5)
    assert asyncio.run(search(sampler, iterations=30, children=5).run()) is None
    tree = search(sampler, iterations=30, children=5, reward="verifier")
    assert asyncio.run(tree.run()).actions == ("SA", "OST")
    assert {child.actions[0] for child in tree.root.children if child.value} == {"SA"}


@pytest.mark.parametrize(("iterations", "warned"), [(3, True), (4, False)])
def test_too_few_iterations_for_uct_are_warned_of(tmp_path, caplog, iterations, warned):
    sampler, config = model_that_needs(), SearchConfig(iterations=iterations, pcc="lexical")
    builder = LibraryBuilder(sampler, sampler.prompter, Grader(), config, seed=0)
    asyncio.run(builder.build([PROBLEM], "scripted", tmp_path / "search.jsonl", ""))
    assert ("UCT decides nothing" in caplog.text) == warned
