"""Time to accuracy: `teach` against TRL's GRPO, on a folder with train, test and examples.jsonl.

python -m benchmarks.speed.accuracy FOLDER OUT

Times include start-up and saving, and no evaluation on the test problems.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

MODEL, CAP = "ibm-granite/granite-4.0-350m", 256
INSTRUCTION = "End with the final answer in \\boxed{}."
TRL_STEPS, SAVED_EVERY = 16, 4
BUDGETS = (3_000, 12_000)


def train_with_trl(task: Path, out: Path) -> None:
    """With the settings of experiments/recipes/eight-grpo.toml, at the higher rate tried."""
    from datasets import Dataset
    from peft import LoraConfig
    from trl import GRPOConfig, GRPOTrainer

    import stratagem
    from stratagem.models.devices import EngineConfig
    from stratagem.models.main_memory import reuse_freed_memory
    from stratagem.verifiers import Grader

    reuse_freed_memory()
    problems, grader = stratagem.load_problems(str(task / "train.jsonl")), Grader()
    rows = [
        {"prompt": [{"role": "user", "content": f"{each.question}\n\n{INSTRUCTION}"}], "number": at}
        for at, each in enumerate(problems)
    ]

    def answer(completions: list[Any], number: list[int], **_: Any) -> list[float]:
        pairs = zip(number, completions, strict=True)
        return [float(grader.grade(problems[n], reply[0]["content"]).correct) for n, reply in pairs]

    config = GRPOConfig(
        output_dir=str(out),
        model_init_kwargs={"dtype": EngineConfig(device="cpu").torch_dtype(), "device_map": None},
        max_steps=TRL_STEPS,
        save_steps=SAVED_EVERY,
        num_generations=4,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=8,
        max_completion_length=CAP,
        temperature=0.6,
        loss_type="dr_grpo",
        beta=0.0,
        learning_rate=1e-4,
        lr_scheduler_type="constant",
        gradient_checkpointing=False,
        use_cpu=True,
        bf16=False,
        logging_steps=1,
        report_to="none",
    )
    lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
    GRPOTrainer(MODEL, answer, config, Dataset.from_list(rows), peft_config=lora).train()


def run(*arguments: object) -> float:
    """Returns when it started."""
    started = time.time()
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True, stdout=sys.stderr)
    return started


def report(name: str, seconds: float, model: Path, task: Path) -> None:
    out = model.with_name(f"{model.name}-test")
    options = ["--max-tokens", CAP, "--set", f"prompt.instruction={INSTRUCTION}", "--out", out]
    run("stratagem", "eval", "--model", model, "--data", task / "test.jsonl", *options)
    [result] = json.loads((out / "evaluation.json").read_bytes())["results"]
    print(f"| {name} | {seconds / 60:.1f} minutes | {result['accuracy']:.1%} |", flush=True)


def main(task: Path, out: Path) -> None:
    print("| Run | Time | Accuracy |\n|---|---|---|")
    started = run("benchmarks.speed.accuracy", task, out / "trl", "--trl")
    for step in range(SAVED_EVERY, TRL_STEPS + 1, SAVED_EVERY):
        adapter = out / "trl" / f"checkpoint-{step}"
        seconds = (adapter / "adapter_model.safetensors").stat().st_mtime - started
        report(f"TRL, {step} steps", seconds, adapter, task)
    for tokens in BUDGETS:
        folder = out / f"teach-{tokens}"
        data = ["--data", task / "train.jsonl", "--examples", task / "examples.jsonl"]
        data += ["--test", task / "test.jsonl", "--tokens", tokens, "--out", folder]
        unmeasured = ["--set", "stages.before=default", "--set", "stages.after=default"]
        started = run("stratagem", "teach", "--model", MODEL, *data, *unmeasured)
        report(f"`teach --tokens {tokens}`", time.time() - started, folder, task)


if __name__ == "__main__":
    (train_with_trl if sys.argv[3:] else main)(*map(Path, sys.argv[1:3]))
