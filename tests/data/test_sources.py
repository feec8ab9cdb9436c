import pickle
import subprocess
import sys

import pytest

from stratagem.core.problem import BOXED_INSTRUCTION, Problem
from stratagem.data import expand_sources, load_problems
from stratagem.data.load import read_source
from stratagem.data.sources.benchmarks import BENCHMARKS, GROUPS


def row(question, **cells):
    return {"question": question, "answer": "1", **cells}


def questions(source, **options):
    return [problem.question for problem in load_problems(source, **options)]


@pytest.fixture
def hub(monkeypatch):
    """Stands in for the hub: serves `hub.rows`, and records what was asked for."""
    import datasets

    def load_dataset(hub_id, config, split, data_files):
        load_dataset.asked.append((hub_id, config, split))
        if not load_dataset.rows:
            raise ConnectionError("no route")
        dataset = datasets.Dataset.from_list(load_dataset.rows)
        return dataset if split else datasets.DatasetDict(train=dataset, test=dataset)

    load_dataset.asked, load_dataset.rows = [], [row("?")]
    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    return load_dataset


def test_folders_and_globs_read_data_files_in_natural_order(save, tmp_path, caplog):
    for name in ("10", "2", "more/1", ".hidden/1"):
        save(f"set/{name}.jsonl", [row(name)])
    save("set/notes.json", '{"licence": "MIT"}')
    save("set/README.md", "Hello")
    assert questions(tmp_path / "set") == ["2", "10", "more/1"]
    assert "no column holds a question: notes.json" in caplog.text
    assert questions(f"{tmp_path}/set/*.jsonl") == ["2", "10"]
    assert load_problems(tmp_path / "set")[2].id == "more/1.jsonl/1"


def test_files_of_one_problem_show_the_label_base_together(save, tmp_path):
    for number in (0, 1):
        save(f"{number}.json", [row("?", choices=["x", "y", "z"], answer=number)])
    assert [problem.answer for problem in load_problems(tmp_path)] == ["A", "B"]


def test_splits_in_a_folder_are_never_mixed_silently(save, tmp_path, caplog, refusal):
    save("train.jsonl", [row("train")])
    save("test/0.jsonl", [row("test")])
    assert questions(tmp_path) == ["test", "train"]
    assert "the splits test and train are read together" in caplog.text
    assert questions(tmp_path, split="train") == ["train"]
    assert questions(f"gsm8k::path={tmp_path}") == ["test"]
    assert "Choose from: test, train" in refusal(tmp_path, split="validation")


def test_ids_are_unique_and_unchanged_by_filters():
    rows = [row("?", id=given, level=n) for n, given in enumerate([7, 7.0, "7#2", None, 0])]
    assert [problem.id for problem in load_problems(rows)] == ["7", "7#3", "7#2", "4", "0"]
    assert [problem.id for problem in load_problems(rows, level="1+3-9")] == ["7#3", "4", "0"]


def test_level_and_subject_filters(refusal):
    rows = [
        row("a", level="Level 3", type="Counting & Probability"),
        row("b", level="Level ?", type="Algebra"),
        row("c", level=5, type="Intermediate Algebra"),
    ]
    assert questions(rows, level="3-5") == ["a", "c"]
    assert questions(rows, subject="counting_and_probability+algebra") == ["a", "b"]
    assert "Did you mean 'algebra'?" in refusal(rows, subject="algbra")
    assert "both" in refusal(rows, subject="algebra", level=5)


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("math::levle=3", "Did you mean 'level'?"),
        ("math::level=5-3", "not a level"),
        ("math::level", "not key=value"),
        ("math::level=1,level=2", "given twice"),
        ("math::label_base=2", "label_base"),
        ("math50", "Did you mean 'math500'?"),
        ("nowhere/problems.jsonl", "no such file"),
        ("nowhere/*.jsonl", "no data file"),
        ("e2c_math", "group"),
        ("", "empty"),
        ("x" * 5000, "cannot be opened"),
        ("arithmetic::cont=3", "Did you mean 'count'?"),
        ("arithmetic::count=many", "count"),
        ([], "empty"),
        (["What is 2 + 3?"], "item 1"),
        ({"question": "?"}, "list of dicts"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_source_is_refused_with_the_fix(source, said, refusal):
    assert said in refusal(source)


def test_problems_pass_through_with_unique_ids():
    problem = Problem(id="a", question="?")
    assert [found.id for found in load_problems([problem, problem])] == ["a", "a#2"]


def test_a_built_in_name_is_not_shadowed_by_a_folder(save, tmp_path, monkeypatch):
    save("arithmetic/a.jsonl", [row("local")])
    monkeypatch.chdir(tmp_path)
    assert len(load_problems("arithmetic::split=test,count=3")) == 3
    assert questions("./arithmetic") == ["local"]


def test_datasets_in_memory_and_on_disk(tmp_path):
    import datasets

    dataset = datasets.Dataset.from_list([row("?", choices=["x", "y", "z"], answer=1)])
    dataset = dataset.cast_column("answer", datasets.ClassLabel(names=list("ABC")))
    dataset.save_to_disk(tmp_path)
    for source in (dataset, dataset.to_iterable_dataset(), tmp_path):
        assert load_problems(source)[0].answer == "B"
    assert load_problems(dataset.to_pandas(), label_base=0)[0].answer == "B"


@pytest.mark.parametrize("name", BENCHMARKS)
def test_every_benchmark_asks_the_hub_or_reads_a_local_copy(name, hub, save):
    assert questions(f"{name}::path={save('copy.jsonl', [row('local')])}") == ["local"]
    assert not hub.asked
    if name == "blink":
        hub.rows = [row("?", prompt="Which mark is nearer?")]
    assert load_problems(f"{name}::split=test")
    assert {hub_id for hub_id, _, _ in hub.asked} == {BENCHMARKS[name].hub_id}


def test_a_benchmark_brings_its_config_split_and_label_base(hub):
    hub.rows = [row("?", choices=list("wxyz"), answer=1)]
    assert load_problems("MMLU-Anatomy")[0].answer == "B"
    assert hub.asked == [("cais/mmlu", "anatomy", "test")]


def test_hub_ids(hub, refusal):
    assert "its splits are train, test" in refusal("someone/sums")
    assert questions("someone/sums::config=easy,split=test") == ["?"]
    assert hub.asked[-1] == ("someone/sums", "easy", "test")
    hub.rows = []
    assert "no route" in refusal("math500") and "::path=" in refusal("math500")


def test_groups_expand_to_benchmarks(save, tmp_path):
    assert expand_sources("mine.csv::answer=x") == ["mine.csv::answer=x"]
    for group in GROUPS:
        assert all(member.partition("::")[0] in BENCHMARKS for member in expand_sources(group))
    assert len(expand_sources("e2c_medical")) == 8
    save("gpqa_diamond.jsonl", [row("science")])
    save("mmlu_pro/test.jsonl", [row("knowledge")])
    members = expand_sources(f"templaterl_transfer::path={tmp_path}")
    assert [questions(member) for member in members] == [["science"], ["knowledge"]]


def test_gym_tasks_bring_their_scorer_and_take_their_own_options(refusal):
    pytest.importorskip("reasoning_gym")
    source = "gym/chain_sum::count=5,min_terms=4,max_terms=4"
    problems = load_problems(source)
    assert problems == load_problems(source) != load_problems(source, seed=1)
    assert not set(questions(source)) & set(questions(source, split="test"))
    scorer = pickle.loads(pickle.dumps(problems[0].scorer))
    assert (scorer(problems[0].answer), scorer("none")) == (1.0, 0.0)
    assert "Did you mean 'chain_sum'?" in refusal("gym/chainsum")
    assert "Did you mean 'min_terms'?" in refusal("gym/chain_sum::min_term=2")
    assert "cannot generate" in refusal("gym/chain_sum::min_terms=9,max_terms=2")


def test_reading_a_text_file_imports_no_heavy_library(save):
    script = (
        "import sys; from stratagem.data import load_problems; load_problems(sys.argv[1]);"
        "print({'torch', 'datasets', 'pyarrow', 'openpyxl'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, save("a.jsonl", [row("?")])]
    assert subprocess.check_output(command, text=True).strip() == "set()"


def test_a_source_can_have_its_own_instruction(save):
    def instruction(source, own_prompt=False, **options):
        return read_source(source, 0, options, own_prompt=own_prompt).problems[0].instruction

    path = save("a.jsonl", [row("?")])
    assert instruction(f"{path}::instruction=Which queue, in a word?,id=none") == (
        "Which queue, in a word?"
    )
    assert instruction([row("?")], instruction="none") == ""
    assert instruction(path, own_prompt=True) is None
    for source in ("arithmetic::count=1", f"gsm8k::path={path}"):
        assert instruction(source) is None
        assert instruction(source, own_prompt=True) == BOXED_INSTRUCTION
        assert instruction(source, own_prompt=True, instruction="Be brief.") == "Be brief."
