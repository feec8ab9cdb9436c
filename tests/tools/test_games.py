import re
from itertools import cycle

import pytest

import stratagem
from stratagem.core.errors import StratagemError
from tests.evaluation.test_evaluator import evaluate
from tests.support import LAST
from tests.tools.conftest import Turns, calling, recipe_for

gymnasium = pytest.importorskip("gymnasium")
pytest.importorskip("minigrid")


def play(choose, source="babyai::count=20,steps=20", **config):
    def reply(context, params):
        return calling("act", action=choose(context, params))

    sampler = Turns(reply, max_tokens=4000)
    return evaluate(sampler, problems=stratagem.load_problems(source), **config)[0]


def expert(context, _):
    """Knows only what it has been told. It walks around whatever is in its way."""
    seen, last = context[-1].text, context[-2].text if len(context) > 1 else ""
    goal = re.search(r"go to (?:the|a) (.*)\.", seen)[1]
    target = re.search(rf"A {goal} is (?:(\d) ahead)?(?: and )?(?:\d (left|right))?", seen)
    if not target:
        return "turn left"
    dodged = "turn" in last and " 1 " + str(target[2]) not in target[0]
    if not re.search(r" is 1 ahead\.", seen) and (target[1] or dodged):
        return "go forward"
    return f"turn {target[2] or 'left'}"


def test_a_scripted_expert_succeeds_where_a_random_policy_mostly_fails():
    actions = ["turn left", "turn right", "go forward", "pick up", "drop", "toggle"]
    skilled = play(expert)
    random = play(lambda _, params: actions[params.seed % 6], strategy="sample")
    assert random["accuracy"] < 0.3
    assert random["ci95"][1] < skilled["ci95"][0]
    assert skilled["invalid_actions"] == random["invalid_actions"] == 0
    assert skilled["turns"] < random["turns"] <= 20


def test_what_is_no_action_spends_its_turn_and_is_counted():
    actions = cycle(["Turn Left", "fly", "", "A"])
    found = play(lambda *_: next(actions), "babyai::count=1,steps=8,task=putnext")
    assert (found["turns"], found["invalid_actions"], found["accuracy"]) == (8, 0.75, 0)
    assert found["invalid_actions_ci95"][0] < 0.75 < found["invalid_actions_ci95"][1]


def test_the_splits_share_no_episode():
    test, train = (stratagem.load_problems(f"babyai::split={s}") for s in ("test", "train"))
    assert len({problem.key for problem in (*test, *train)}) == 100


class Riddle(gymnasium.Env):
    action_space = observation_space = gymnasium.spaces.Text(40)

    def reset(self, *, seed=None, options=None):
        self.word = ["open", "shut"][seed % 2]
        return f"Say {self.word}.", {}

    def step(self, action):
        return "Done.", float(action == self.word), True, False, {}


gymnasium.register("Riddle-v0", Riddle)


def test_any_text_environment_can_be_played_with_any_strategy():
    found = play(lambda *_: "open", "env/Riddle-v0::count=4", strategy="self-consistency")
    assert (found["accuracy"], found["turns"], found["budget"]) == (0.5, 1, 4)


def test_a_real_model_plays_and_is_trained(caller, tmp_path):
    rl = {"kind": "rl", "method": "plain", "steps": 1, "batch": 2, "rollouts": 2} | LAST
    source = "env/Riddle-v0::count=2,steps=2"
    stages, data = {"rl": rl, "after": {"kind": "eval"}}, {"train": f"{source},split=train"}
    summary = stratagem.run(recipe_for(caller, stages, eval=source, **data), tmp_path)
    [found] = summary["stages"]["after"]["results"]
    assert summary["stages"]["rl"]["sampled_tokens"] > 0

    assert (found["problems"], found["tokens_per_problem"] > 0) == (2, True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("env/Nowhere-v0", "Cannot make"),
        ("env/CartPole-v1", "no names"),
        ("babyai::task=fly", "goto"),
    ],
)
def test_an_environment_that_cannot_be_played_is_explained(source, message):
    with pytest.raises(StratagemError, match=message):
        play(lambda *_: "", source)
