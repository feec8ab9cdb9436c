"""Prints the speed table, a row as soon as it is measured."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from statistics import fmean, median
from typing import Any

from benchmarks.speed.workload import PEER_SETTINGS, Workload
from stratagem import StratagemError, load_problems
from stratagem.core.files import Journal
from stratagem.models.devices import EngineConfig, dtype_name

Row = tuple[str, str, str, str]
"""The work, Stratagem's figure, what it is held against, and the ratio."""


@cache
def measure(contender: str, work: Workload) -> dict[str, Any]:
    """Medians over the runs, and the peak memory of them all."""
    command = [sys.executable, "-m", "benchmarks.speed.worker", contender, json.dumps(asdict(work))]
    done = subprocess.run(command, capture_output=True, text=True)
    runs = [
        json.loads(line.partition("RESULT")[2])
        for line in done.stdout.splitlines()
        if "RESULT" in line
    ]
    if done.returncode or not runs:
        sys.exit(f"{contender} failed:\n{done.stderr[-3000:]}")
    print(contender, json.dumps(runs), file=sys.stderr, flush=True)
    return {
        "seconds": median(run["seconds"] for run in runs),
        "rate": median(run.get("tokens", 0) / run["seconds"] for run in runs),
        "no_signal": fmean(run.get("no_signal", 0) for run in runs),
        "peak_gb": max(run["peak_gb"] for run in runs),
        "total": {key: sum(run[key] for run in runs) for key in runs[0]},
    }


def rates(title: str, work: Workload, peer: str, name: str, ours: str = "ours:sampling") -> Row:
    own, other = measure(ours, work)["rate"], measure(peer, work)["rate"]
    return title, f"{own:,.0f} tokens/s", f"{name}, {other:,.0f} tokens/s", f"{own / other:.2f}x"


def cost(figures: dict[str, Any]) -> str:
    return f"{figures['seconds']:.1f} s, {figures['peak_gb']:.1f} GB"


def sampling(work: Workload) -> Iterator[Row]:
    yield rates("Sampling 8 x 16 x 128", work, "peers:generate", "`generate`")


def generate_batch(work: Workload) -> Iterator[Row]:
    own = measure("ours:sampling", work)["rate"]
    # The slower of transformers' two ways decides no ratio that matters, and takes the longest.
    other = measure("peers:generate_batch", replace(work, repeats=1))["rate"]
    beside = f"`generate_batch`, one run, {other:,.0f} tokens/s"
    yield "Sampling 8 x 16 x 128", f"{own:,.0f} tokens/s", beside, f"{own / other:.2f}x"


def vllm(work: Workload) -> Iterator[Row]:
    if "VLLM_PYTHON" in os.environ:
        yield rates("Sampling 8 x 16 x 128", work, "peers:vllm", "vLLM")
    else:
        yield "Sampling 8 x 16 x 128", "", "vLLM: not run, as VLLM_PYTHON is unset", ""


def limit(work: Workload) -> Iterator[Row]:
    yield rates("Sampling 8 x 16 x 128", work, "ours:matrix_products", "Its matrix products alone")


def guided(work: Workload) -> Iterator[Row]:
    own, plain = (
        measure(f"ours:{name}", work)["total"] for name in ("guided_sampling", "sampling")
    )
    for count, title in [("tokens", "a sampled token"), ("computed", "a token, injected or not")]:
        ours, other = (1000 * each["seconds"] / each[count] for each in (own, plain))
        times = f"{ours:.2f} ms", f"Unguided, {other:.2f} ms"
        yield f"Guided by 3 and 5 actions, {title}", *times, f"{ours / other:.2f}x the time"


def evaluation(work: Workload) -> Iterator[Row]:
    """The whole command, with its start-up, against the rate of `generate` without any."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--model", work.model, "--data", work.data, "--out", folder, "--limit", "16"]
        options += ["--strategy", "self-consistency", "--budget", "16", "--max-tokens", "128"]
        seconds = timed("eval", *options, "--set", f"engine.dtype={work.dtype}")
        samples = Journal(Path(folder, "samples.jsonl"))
        own = sum(sum(sample["tokens"].values()) for sample in samples) / seconds
    other = measure("peers:generate", work)["rate"]
    beside = f"`generate`, {other:,.0f} tokens/s"
    yield (
        "`stratagem eval` 16 x 16 x up to 128",
        f"{own:,.0f} tokens/s",
        beside,
        f"{own / other:.2f}x",
    )


def _step_work(work: Workload) -> Workload:
    # The second step is the first whose backward pass meets the optimiser's state.
    mawps = source("mawps", "ChilleD/SVAMP::split=test", 2)
    return replace(work, data=mawps, prompts=4, samples=8, repeats=max(work.repeats, 2))


def step(work: Workload) -> Iterator[Row]:
    """Our trained weights are fp32, whatever we compute in. TRL's may be bfloat16 too."""
    work, (lean, fast, exact) = _step_work(work), PEER_SETTINGS["trl_step"]
    peers = {"TRL with fp32 weights": [exact]}
    if work.dtype != "float32":
        # The larger micro-batch is faster and the smaller is leaner. TRL gets both.
        peers["TRL with bfloat16 weights"] = [lean, fast]
    recomputed = replace(work, stage='{"gradient_checkpointing": true}')
    for name, tried in peers.items():
        runs = [measure("peers:trl_step", replace(work, settings=each)) for each in tried]
        trl = {key: min(run[key] for run in runs) for key in ("seconds", "peak_gb")}
        for title, own in [
            ("real rewards", measure("ours:step", work)),
            ("dense rewards", measure("ours:dense_step", work)),
            ("dense rewards, gradient checkpointing", measure("ours:dense_step", recomputed)),
        ]:
            yield (
                f"GRPO step 4 x 8 x up to 128, {title} ({own['no_signal']:.0%} of groups skipped)",
                cost(own),
                f"{name}, {cost(trl)}",
                f"{trl['seconds'] / own['seconds']:.2f}x, "
                f"in {own['peak_gb'] / trl['peak_gb']:.0%} of the memory",
            )


def lora(work: Workload) -> Iterator[Row]:
    work = replace(_step_work(work), stage='{"lora": {"rank": 16}}')
    own = measure("ours:dense_step", work)
    sync = f"Passing on the weights, {own['total']['sync'] / work.repeats:.2f} s"
    yield "Dense step 4 x 8 x up to 128, LoRA of rank 16", cost(own), sync, ""


def staleness(work: Workload) -> Iterator[Row]:
    """Two steps of uneven lengths. Sampling ahead evens out over every two."""
    most = measure("ours:matrix_products", work)["rate"]
    work = replace(_step_work(work), tokens=384, repeats=2)
    for contender, rewards in [("ours:step", "real"), ("ours:dense_step", "dense")]:
        waits, runs_on = (
            measure(contender, replace(work, stage=json.dumps({"staleness": n})))["total"]
            for n in (0, 1)
        )
        own, other = (each["trained"] / each["seconds"] for each in (runs_on, waits))
        title = f"Steps of 4 x 8 x up to 384, {rewards} rewards, `staleness = 1`"
        beside = f"`staleness = 0`, {other:,.0f}"
        yield title, f"{own:,.0f} trained tokens/s", beside, f"{own / other:.2f}x"
    for number, each in enumerate((waits, runs_on)):
        own, beside = each["tokens"] / each["sampling"], f"Matrix products alone, {most:,.0f}"
        title = f"Their sampling, `staleness = {number}`"
        yield title, f"{own:,.0f} tokens/s", beside, f"{own / most:.2f}x"


def shared(work: Workload) -> Iterator[Row]:
    """A system message of 1,000 tokens, against none."""
    sampled = replace(work, prompts=64, samples=1)
    trained = replace(work, prompts=16, samples=4, tokens=64, stage='{"lora": {"rank": 16}}')
    for title, contender, plain in [
        ("Sampling 64 x 1 x 128", "ours:sampling", sampled),
        ("Dense step 16 x 4 x up to 64 with LoRA", "ours:dense_step", trained),
    ]:
        own, other = (measure(contender, replace(plain, shared=words)) for words in (1000, 0))
        slower, memory = own["seconds"] / other["seconds"], own["peak_gb"] - other["peak_gb"]
        more = f"{slower:.2f}x the time, {memory:+.2f} GB"
        yield f"{title}, after 1,000 shared tokens", cost(own), f"None, {cost(other)}", more


def residency(work: Workload) -> Iterator[Row]:
    """More rollouts than the cache holds, so that it is full and preempts throughout."""
    work = replace(work, prompts=32, samples=4, tokens=192, engine='{"cache_gb": 0.5}')
    own = measure("ours:sampling", work)
    idle, weights = (own["total"][key] / work.repeats for key in ("idle_gb", "weights_gb"))
    used, allowed = own["peak_gb"] - idle, weights + 0.5 * 2**30 / 1e9
    figure = f"{used:.2f} GB above the idle process's {idle:.2f}"
    title = "Sampling 32 x 4 x 192 in a cache of 0.5 GiB"
    yield title, figure, f"Weights and cache, {allowed:.2f} GB", f"{used / allowed:.2f}x"


def int8(work: Workload) -> Iterator[Row]:
    work = replace(work, samples=8, tokens=64)
    own = measure("ours:sampling", replace(work, engine='{"int8": true}'))["rate"]
    other = measure("ours:sampling", replace(work, dtype="float32"))["rate"]
    beside = f"fp32, {other:,.0f} tokens/s"
    yield "Sampling 8 x 8 x 64 in 8 bits", f"{own:,.0f} tokens/s", beside, f"{own / other:.2f}x"


def three_billion(work: Workload) -> Iterator[Row]:
    model = "HuggingFaceTB/SmolLM3-3B"
    work = replace(work, model=model, prompts=16, samples=1, tokens=64, repeats=1)
    other = measure("peers:generate", replace(work, dtype="bfloat16"))
    for name, engine in [("exact", "{}"), ("in 8 bits", '{"int8": true}')]:
        own = measure("ours:sampling", replace(work, engine=engine))
        ratio = f"{own['rate'] / other['rate']:.2f}x"
        yield f"SmolLM3-3B 16 x 1 x 64, {name}", cost(own), f"`generate`, {cost(other)}", ratio


def larger(work: Workload) -> Iterator[Row]:
    once = replace(work, samples=8, repeats=1)
    bigger = replace(once, model="HuggingFaceTB/SmolLM2-360M-Instruct", tokens=64)
    yield rates("360M model, 8 x 8 x 64, one run", bigger, "peers:generate", "`generate`")
    long = replace(once, prompts=1, tokens=1024)
    yield rates("Long case, 1 x 8 x 1,024, one run", long, "peers:generate", "`generate`")
    title = "4,096 tokens backward with 151,936 words, one run"
    yield title, cost(measure("ours:large_vocabulary", once)), "Its fp32 logits alone, 2.5 GB", ""


def growth(work: Workload) -> Iterator[Row]:
    small = replace(work, prompts=3, samples=4, tokens=32, repeats=1)
    base = measure("ours:dense_step", small)
    for name, grown in [
        ("30 x 4", replace(small, prompts=30)),
        ("3 x 40", replace(small, samples=40)),
    ]:
        own = measure("ours:dense_step", grown)
        ratio = f"{own['seconds'] / base['seconds']:.1f}x the time"
        yield f"Dense step {name} x 32, one run", cost(own), f"3 x 4 x 32, {cost(base)}", ratio


def settings(work: Workload) -> Iterator[Row]:
    """The search behind each peer's settings, on less work."""
    for peer, tried in PEER_SETTINGS.items():
        prompts, samples = (2, 8) if peer == "trl_step" else (4, 16)
        small = replace(work, prompts=prompts, samples=samples, tokens=24, repeats=1)
        for name in tried:
            figures = measure(f"peers:{peer}", replace(small, settings=name))
            yield f"{prompts} x {samples} x 24, one run", "", f"{peer}, {name}: {cost(figures)}", ""


def timed(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "stratagem", *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


def start(_: Workload) -> Iterator[Row]:
    yield "`stratagem --help`", f"{median(timed('--help') for _ in range(9)):.2f} s", "", ""


def demo(_: Workload) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        minutes = timed("run", "demo", "--out", folder) / 60
        stages = json.loads(Path(folder, "summary.json").read_text())["stages"]
    gain = f"{stages['before']['accuracy']:.1%} to {stages['after']['accuracy']:.1%}"
    yield "The demo, one run", f"{minutes:.1f} minutes; accuracy {gain}", "", ""


@cache
def source(name: str, hub: str, difficulty: int) -> str:
    """A local copy, else the hub's, else generated problems of about the same length."""
    folder = os.environ.get("STRATAGEM_TEST_DATA")
    chosen = str(Path(folder, "data", name, "test.jsonl")) if folder else hub
    try:
        load_problems(chosen)
    except StratagemError:
        print(f"Cannot load {chosen}; generated problems stand in for it.", file=sys.stderr)
        return f"arithmetic::difficulty={difficulty}"
    return chosen


_TABLE = (start, sampling, limit, guided, evaluation, step, lora, shared, residency, int8)
_EXTRA = (staleness, three_billion, vllm, generate_batch, larger, growth, demo, settings)
PARTS = {part.__name__: part for part in (*_TABLE, *_EXTRA)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS)[: len(_TABLE)])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--dtype", choices=["auto", "bfloat16", "float32"], default="auto")
    parser.add_argument("--model", default=Workload.model)
    options = parser.parse_args()
    dtype = dtype_name(EngineConfig(device="cpu", dtype=options.dtype).torch_dtype())
    work = Workload(source("gsm8k", "gsm8k", 7), dtype, options.repeats, options.model)
    print("| Work | Stratagem | Beside | Ratio |\n|---|---|---|---|")
    for name in options.only:
        for row in PARTS[name](work):
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
