"""The other tools, with settings that suit a CPU."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, GenerationConfig, TrainerCallback

from benchmarks.speed.ours import engine_for, problems_for, prompt_ids, prompter_for
from benchmarks.speed.workload import TEMPERATURE, TOP_P, Workload, emit, peer_settings, report
from stratagem import Problem
from stratagem.models.main_memory import reuse_freed_memory
from stratagem.verifiers import Grader


def _model(work: Workload) -> Any:
    # The allocator setting that Stratagem gives itself helps the peers too.
    reuse_freed_memory()
    return AutoModelForCausalLM.from_pretrained(work.model, dtype=engine_for(work).torch_dtype())


def _generation(work: Workload, **more: Any) -> GenerationConfig:
    sampling = {"do_sample": True, "temperature": TEMPERATURE, "top_p": TOP_P, "top_k": 0}
    return GenerationConfig(max_new_tokens=work.tokens, pad_token_id=0, **sampling, **more)


def generate(work: Workload) -> None:
    model, prompts = _model(work), prompt_ids(work)
    settings = peer_settings("generate", work)
    model.set_attn_implementation(settings["attention"])
    model.generation_config.eos_token_id = None
    width = max(map(len, prompts))
    ids = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts])
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    config = _generation(
        work, num_return_sequences=work.samples, cache_implementation=settings["cache"]
    )

    def run(_: int) -> dict[str, int]:
        output = model.generate(ids, attention_mask=mask, generation_config=config)
        return {"tokens": output[:, width:].numel()}

    report(run, work.repeats)


def generate_batch(work: Workload) -> None:
    from transformers import ContinuousBatchingConfig

    model, prompts = _model(work), prompt_ids(work)
    config = _generation(work, num_return_sequences=work.samples, eos_token_id=-1)
    settings = peer_settings("generate_batch", work)

    def run(_: int) -> dict[str, int]:
        batching = ContinuousBatchingConfig(num_blocks=32768 // settings["page_size"], **settings)
        outputs = model.generate_batch(prompts, config, batching, warmup=False)
        return {"tokens": sum(len(output.generated_tokens) for output in outputs.values())}

    report(run, work.repeats)


def vllm(work: Workload) -> None:
    """It needs an environment of its own, whose Python VLLM_PYTHON names."""
    dtype = str(engine_for(work).torch_dtype()).removeprefix("torch.")
    request = asdict(work) | {"dtype": dtype, "ids": prompt_ids(work)}
    local = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}
    cpu = {"VLLM_CPU_KVCACHE_SPACE": "3", "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads()), "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(
        [os.environ["VLLM_PYTHON"], "-m", "benchmarks.speed.vllm_peer", json.dumps(request)],
        env=os.environ | local | cpu | threads | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"},
        cwd=Path(__file__).parents[2],
        check=True,
    )


class _StepTimer(TrainerCallback):
    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        emit({"seconds": time.perf_counter() - self.started})


def trl_step(work: Workload) -> None:
    """TRL takes every row backward whatever its reward, so one figure serves all step rows."""
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    prompter, grader = prompter_for(work), Grader()
    settings = peer_settings("trl_step", work)
    micro_batch, fp32_weights = settings["rows"], settings.get("fp32_weights", False)
    problems = [problem for n in range(work.repeats) for problem in problems_for(work, n)]
    rows = [{"prompt": prompter.messages(problem), "gold": problem.answer} for problem in problems]

    def answer(completions: list[Any], gold: list[str], **_: Any) -> list[float]:
        golds = [Problem(id="", question="", answer=each) for each in gold]
        pairs = zip(golds, completions, strict=True)
        return [float(grader.grade(p, reply[0]["content"]).correct) for p, reply in pairs]

    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            output_dir=folder,
            max_steps=work.repeats,
            num_generations=work.samples,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=work.prompts * work.samples // micro_batch,
            max_completion_length=work.tokens,
            temperature=TEMPERATURE,
            top_p=TOP_P,
            loss_type="grpo",
            beta=0.0,
            learning_rate=1e-6,
            optim="adamw_torch_fused",
            gradient_checkpointing=False,
            shuffle_dataset=False,
            use_cpu=True,
            bf16=fp32_weights and work.dtype == "bfloat16",
            save_strategy="no",
            report_to="none",
        )
        GRPOTrainer(
            model=_model(replace(work, dtype="float32") if fp32_weights else work),
            reward_funcs=answer,
            args=config,
            train_dataset=Dataset.from_list(rows),
            callbacks=[_StepTimer()],
        ).train()
