import pytest

from stratagem.core.errors import StratagemError
from stratagem.runs.overrides import parse_assignments
from stratagem.runs.resolve import resolve_recipe
from stratagem.runs.run import dry_run
from stratagem.runs.shipped import list_recipes


def resolved(*assignments, name="demo"):
    return resolve_recipe(name, parse_assignments(assignments))[0]


@pytest.mark.parametrize("name", list_recipes())
def test_a_resolved_recipe_reads_back_the_same(name, tmp_path):
    (tmp_path / "copy.toml").write_text(resolved(name=name).toml())
    assert resolved(name=tmp_path / "copy.toml").document() == resolved(name=name).document()


def test_set_reaches_any_key_and_each_key_reads_its_own_type():
    recipe = resolved(
        "stages.rl.lr=1e-4",
        "stages.rl.guidance.train_action_prompts=true",
        "stages.library.actions.OST.max_tokens=5",
        "stages.before.limit=default",
        "prompt.instruction=42",
        'prompt.answer_cue="\\nSo:"',
        "data.train=a.csv::question=Body+Question",
        'data.eval=["a.csv", "b.csv"]',
    )
    assert (recipe.stages["rl"].lr, recipe.stages["before"].limit) == (1e-4, None)
    assert recipe.stages["rl"].guidance.train_action_prompts is True
    assert recipe.stages["library"].actions["OST"].max_tokens == 5
    assert (recipe.prompt.instruction, recipe.prompt.answer_cue) == ("42", "\nSo:")
    assert (recipe.data.train, recipe.data.eval) == (
        "a.csv::question=Body+Question",
        ["a.csv", "b.csv"],
    )


def test_rewording_one_default_action_keeps_the_others(tmp_path):
    (tmp_path / "r.toml").write_text('model = "m"\n[stages.search]\nkind = "library"')
    recipe = resolved("stages.search.actions.SR.prompt=Hm.", name=tmp_path / "r.toml")
    actions = recipe.stages["search"].actions
    assert list(actions) == ["DC", "SR", "SA", "OST", "CoT"]
    assert (actions["SR"].prompt, actions["SR"].can_open) == ("Hm.", False)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("stages.rl.step=3", "Did you mean 'stages.rl.steps'"),
        ("stages.lr.steps=3", "Did you mean 'stages.rl.steps'"),
        ("steps=3", "Did you mean 'stages.rl.steps'"),
        ("data.trian=x", "Did you mean 'data.train'"),
        ("stages.rl.steps", "KEY=VALUE"),
        ("stages.rl.steps=many", "stages.rl.steps: it should be a valid integer.* not 'many'"),
        ("stages.rl.steps=0", "stages.rl.steps: it should be greater than or equal to 1"),
        ("stages.rl.lr=nan", "stages.rl.lr: it should be a finite number"),
        ("stages.rl.algorithm=ppo", "'dr_grpo', 'grpo' or 'rloo', not 'ppo'"),
        ("stages.rl.rollouts=7", "7 rollouts cannot be split evenly over 2 templates"),
        ("stages.rl.reward_weights=[1, 2]", "one per reward"),
        ("stages.rl.kind=lr", "stages.rl.kind is 'lr'"),
        ("stages.rl=3", "each stage is a named table"),
        ("stages.after.strategy=gready", "Did you mean 'greedy'"),
        ("stages.after.strategy=greedy,sample", r'as a list: \["greedy", "sample"\]'),
        ("stages.after.budget=4, 8", r'as a list: \["4", "8"\]'),
        ("stages.rl.guidance.unaided=8", "no rollout is left to guide"),
        ("stages.again.kind=library", "one library"),
        ("stages.My/Stage.kind=eval", "may hold only"),
        ("seed.x=1", "'seed' is a value, not a table"),
        ("format=3", "has format 3"),
    ],
)
def test_a_bad_setting_is_named_with_its_fix(assignment, message):
    with pytest.raises(StratagemError, match=message):
        resolved(assignment)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data.eval": None}, "Set data.eval"),
        ({"data.train": "absent.jsonl"}, "absent.jsonl"),
        ({"data.train": [{"question": "Only one?", "answer": 1}]}, "one usable problem"),
        ({"stages.library.file": "absent.toml"}, "no file absent.toml"),
        ({"stages.rl.method": "template"}, "Did you mean 'templates'"),
        ({"stages.rl.method": "json:loads"}, "subclass of stratagem.Method"),
        ({"stages.rl.rewards": "absent_module:f"}, "Cannot import"),
        ({"engine.device": "cuda:99"}, "not available"),
    ],
)
def test_what_would_fail_later_fails_before_any_work(recipe, overrides, message):
    with pytest.raises(StratagemError, match=message):
        dry_run(recipe, None, overrides)


def test_training_on_the_evaluation_data_is_refused(recipe):
    with pytest.raises(StratagemError, match=r"no usable problem.*also in the evaluation data"):
        dry_run(recipe, None, {"data.train": recipe.with_name("test.jsonl")})
