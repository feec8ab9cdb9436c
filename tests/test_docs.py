"""Every fenced example of the README and the docs is run. One that no rule covers fails.

A new kind of command needs a line in COMMANDS, and a new block in another language one in BLOCKS.
The files and models that examples take for granted are in reader.py, and the runs in EARLIER.
"""

import re
import shlex
import shutil
import subprocess
import threading
import tomllib
from contextlib import redirect_stdout
from functools import cache
from importlib.util import find_spec
from io import StringIO
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt
from openai import OpenAI
from torch.distributed.run import get_args_parser

import stratagem
from stratagem.cli.main import app
from stratagem.core.files import Journal
from stratagem.grids.grid import load_grid
from stratagem.methods.e2c.format import parse
from stratagem.runs.overrides import parse_assignments
from stratagem.runs.resolve import resolve_recipe
from stratagem.verifiers import Grader
from tests.reader import furnish, move_in, rows, stratagem_command
from tests.stand_ins import Vllm
from tests.support import SMOL

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The runs that an example may read without making them.
EARLIER = {
    "runs/demo": "demo",
    "runs/demo-explore": "demo-explore --set stages.scorer=default --set stages.after=default",
    "runs/mine": "demo --set stages.rl.lora.rank=2",
    "runs/task": "demo --set stages.rl.lora.rank=2",
}


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def runs(words):
    if ">" in words:
        *words, _, target = words
        with Path(target).open("w", encoding="utf-8") as file, redirect_stdout(file):
            return runs(words)
    assert "://" not in " ".join(words), "Put a stand-in server in the place of this URL."
    stratagem_command(*words[1:])


def parses(words):
    """For what cannot run here: the real parser takes it, and a recipe resolves with its --set."""
    command, arguments = typer.main.get_command(app), words[1:]
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    given = command.make_context(command.name, arguments).params
    overrides = parse_assignments(given.get("assignments") or ())
    if "recipe" in given:
        resolve_recipe(given["recipe"], overrides)


def checks_a_grid(words):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        runs([*words, "--dry-run"])


def launches(words):
    launch = get_args_parser().parse_args(words[words.index("torchrun") + 1 :])
    assert (launch.module, launch.training_script) == (True, "stratagem")
    parses(["stratagem", *launch.training_script_args])


def runs_on_a_vllm_server(words):
    with Vllm("Qwen/Qwen2.5-Math-7B") as server:
        stratagem_command(*(re.sub(r"http://.*", server.url, word) for word in words[1:]))
    assert "/v1/completions" in dict(server.requests)


def runs_on_another_processor(words):
    """The tiny model is a Qwen, whose options differ. test_images.py gives SmolVLM this one."""
    runs([word.replace("do_image_splitting=false", "do_resize=true") for word in words])


def lists_models(url):
    assert OpenAI(base_url=url, api_key="none").models.list().data


def serves(words, client=lists_models):
    """On a free port, for as long as the client takes."""
    uvicorn = pytest.importorskip("uvicorn")
    forever = uvicorn.Server.run

    def briefly(server, sockets):
        url = "http://{}:{}/v1".format(*sockets[0].getsockname())
        (thread := threading.Thread(target=forever, args=(server, sockets))).start()
        try:
            client(url)
        finally:
            server.should_exit = True
            thread.join()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(uvicorn.Server, "run", briefly)
        runs([*words, "--port", "0"])


def is_a_module(words):
    assert find_spec(words[2])


def is_a_target(words):
    subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)


# The first pattern that matches the start of a command decides. None is for others' programs.
COMMANDS = {
    r"stratagem run .*engine\.vllm\.servers=": runs_on_a_vllm_server,
    r"stratagem run (templaterl|e2c)": parses,  # These need vLLM inside the process.
    r"stratagem (run |solve .*24879.*)demo-explore": parses,  # tests/runs runs these.
    r"stratagem eval .*do_image_splitting": runs_on_another_processor,
    r"stratagem eval .*babyai": parses,  # tests/tools plays it, with a model that takes tools.
    r"stratagem (run|recipes|data|grade|library|eval|solve|compare|report|export)( |$)": runs,
    r"stratagem diagnose ": runs,
    r"stratagem teach ": runs,
    r"stratagem check": parses,  # tests/checks runs it.
    r"stratagem grid experiments/": checks_a_grid,
    r"stratagem grid ": runs,
    r"python -m experiments\.": is_a_module,
    r"stratagem serve ": serves,
    r"(srun )?torchrun ": launches,
    r"make ": is_a_target,
    r"source \.venv/bin/activate$|head=\$\(scontrol |\S+ vllm serve ": None,
}


def rule(rules, text):
    for pattern, found in rules.items():
        if re.match(pattern, text, re.DOTALL):
            return found
    pytest.fail(f"No rule in {Path(__file__).name} covers this example:\n{text}")


def command(line):
    words = shlex.split(line, comments=True)
    if words and (check := rule(COMMANDS, " ".join(words))):
        check(words)


def shell(text):
    subprocess.run(["bash", "-n"], input=text, text=True, check=True)
    for line in text.replace("\\\n", "").splitlines():
        command(line)


def console(text):
    """`cat` gives a file, and any other command has to print what is shown."""
    for entry in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
        line, _, shown = entry.partition("\n")
        if line.startswith("cat "):
            Path(line.removeprefix("cat ")).write_text(shown, "utf-8")
            continue
        with redirect_stdout(StringIO()) as printed:
            command(line)
        assert printed.getvalue() == shown


def python(text):
    exec(text, {})


def python_client(text):
    def client(url):
        python(re.sub(r'http://[^"]+', url, text))

    serves(["stratagem", "serve", "--model", "runs/demo-explore"], client)


def rewards(text):
    Path("docs_rewards.py").write_text(text, "utf-8")
    names = re.findall(r"^def (\w+)", text, re.MULTILINE)
    stage = {"kind": "rl", "method": "plain", "rewards": [f"docs_rewards:{n}" for n in names]}
    data = [row | {"topic": "a"} for row in rows(range(4))]
    stratagem.run("demo", "run", {"stages": {"rl": stage}, "data.train": data})
    [step] = Journal(Path("run/rl/metrics.jsonl"))
    assert len(step["rewards"]) == len(names)


def verifier(text):
    Path("checks.py").write_text(text, "utf-8")
    Path("days.csv").write_text("question,answer\nWhich day?,Monday", "utf-8")
    [problem] = stratagem.load_problems("days.csv::verifier=checks:same_word")
    replies = ("So it is \\boxed{Monday}.", "Monday, or Friday", "")
    with Grader() as grader:
        assert [grader.submit(problem, r).result().correct for r in replies] == [True, False, False]


def tool(text):
    Path("fruit.py").write_text(text, "utf-8")
    problem = stratagem.load_problems("train.csv::tools=fruit:price")[0]
    assert problem.tools.functions["price"]("pear") == 0.75


def guide(text):
    Path("my_guides.py").write_text(text, "utf-8")
    keys = {"stages.race.guides": ["none", "my_guides:Checklist"]}
    stratagem.teach(SMOL, "train.csv", "run", test="test.csv", overrides=keys)
    assert "List what is given first." in Path("run/race/heats.jsonl").read_text("utf-8")


def stages(text):
    Path("recipe.toml").write_text(f'model = "{SMOL}"\n{text}', "utf-8")
    assert (
        resolve_recipe("recipe.toml", {})[0].stages.keys() == tomllib.loads(text)["stages"].keys()
    )


def grid(text):
    Path("mine.toml").write_text(text, "utf-8")
    assert load_grid(Path("mine.toml")).arms.keys() == tomllib.loads(text)["arms"].keys()


def response(text):
    assert parse(text).well_formed


# Patterns for a block's language and text. None is for a diagram, or what test_surface.py runs.
BLOCKS = {
    r"\nproblems -> method": None,
    r"sh\n": shell,
    r"console\n": console,
    r"python\n.*(class SecondLook|solver = stratagem\.Solver\(.runs/demo-explore)": None,
    r"python\nimport stratagem\n": python,
    r"python\nfrom openai ": python_client,
    r"python\n.*class Checklist": guide,
    r"python\ndef price": tool,
    r"python\ndef brevity": rewards,
    r"python\ndef same_word": verifier,
    r"toml\n.*(\[stages\.search\]|\[actions\.guess\])": None,
    r"toml\n\[stages\.": stages,
    r"toml\nrecipe = ": grid,
    r"text\n<EXPLORATION>": response,
}


@pytest.fixture(scope="module")
def furnished(guesser, tmp_path_factory):
    furnish(folder := tmp_path_factory.mktemp("reader"), guesser)
    return folder


@pytest.fixture(scope="module")
def earlier(furnished, tmp_path_factory):
    @cache
    def make(name):
        out = tmp_path_factory.mktemp("earlier")
        with pytest.MonkeyPatch.context() as patch:
            move_in(patch, furnished)
            stratagem_command("run", *EARLIER[name].split(), "--out", str(out))
        return out

    return make


def examples():
    for page in PAGES:
        for block in (t for t in tokens(page) if t.type in ("fence", "code_block")):
            yield pytest.param(block.info, block.content, id=f"{page.name}:{block.map[0] + 1}")


@pytest.mark.parametrize(("language", "text"), list(examples()))
def test_an_example_runs(language, text, furnished, earlier, tmp_path, monkeypatch):
    if not (check := rule(BLOCKS, f"{language}\n{text}")):
        return
    shutil.copytree(furnished, tmp_path, dirs_exist_ok=True)
    for name in EARLIER:
        # The client's example names its run without the folder.
        named = re.search(rf'({name}|model="{Path(name).name})(?![\w-])', text)
        if named and not re.search(rf"--out {name}(?![\w-])", text):
            shutil.copytree(earlier(name), tmp_path / name)
    if "grid mine.toml" in text:
        [block] = (t for t in tokens(ROOT / "docs" / "grids.md") if t.info == "toml")
        (tmp_path / "mine.toml").write_text(block.content, "utf-8")
    move_in(monkeypatch, tmp_path)
    check(text)


def anchors(page):
    found = tokens(page)
    headings = (found[at + 1].content for at, t in enumerate(found) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_their_anchors_resolve(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    for link in filter(None, (each.attrs.get("href") or each.attrs.get("src") for each in inline)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / (path or page.name)
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(
        r"`((?!tests/|examples/)\w+/[\w/]+\.py)`", (ROOT / "docs" / "architecture.md").read_text()
    )
    assert len(named) > 20
    assert [name for name in named if not (ROOT / "src" / "stratagem" / name).exists()] == []
