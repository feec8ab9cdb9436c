"""Measures an export through plain transformers, beside the run's own model."""

import gc
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from stratagem.core.problem import Problem
from stratagem.core.progress import progress
from stratagem.core.tasks import all_of, run_sync
from stratagem.core.trajectory import Span, Trajectory
from stratagem.evaluation.statistics import interval
from stratagem.methods.plain import Plain
from stratagem.methods.rollouts import Rollout, roll_out
from stratagem.models.loading import adapter_base, quiet_transformers
from stratagem.runs.engines import Models
from stratagem.verifiers import Grader

_BATCH = 16


def write_snippet(path: str, dtype: str, trust_remote_code: bool, adapter: bool) -> str:
    """The code that the card shows, and that the measurement runs."""
    trust = ", trust_remote_code=True" * trust_remote_code
    # For an adapter, the pipeline would take the base model's chat template and way of stopping.
    tokenizer = f", tokenizer={path!r}" * adapter
    own = (
        f"decoding = GenerationConfig.from_pretrained({path!r})\n"
        "generate.generation_config = generate.model.generation_config = decoding\n"
    )
    return (
        f"from transformers import {'GenerationConfig, ' * adapter}pipeline\n\n"
        f'generate = pipeline("text-generation", {path!r}{tokenizer}, dtype="{dtype}"{trust})\n'
        f"{own * adapter}"
        'chat = [{"role": "user", "content": "Your question"}]\n'
        'print(generate(chat)[0]["generated_text"][-1]["content"])\n'
    )


def measure_export(
    folder: Path, dtype: str, models: Models, problems: Sequence[Problem], is_graded: bool
) -> dict[str, Any]:
    """Both models' greedy accuracy, and on how many problems their answers are the same."""
    with Grader() as grader:
        with models.load() as loaded:
            method = Plain(loaded.writer())
            writing = ((each, method.rollout(each.blind(), 0, 0)) for each in problems)
            ours = run_sync(all_of(roll_out(*each, grader, wait=False) for each in writing))
        del loaded, method, writing
        gc.collect()
        snippet = write_snippet(
            str(folder), dtype, models.config.trust_remote_code, bool(adapter_base(str(folder)))
        )
        replies = _generate(snippet, problems)
        theirs = [
            run_sync(_grade(run, *reply, grader)) for run, reply in zip(ours, replies, strict=True)
        ]
        found = {
            "problems": len(problems),
            "same_answers": sum(
                _answer(a) == _answer(b) for a, b in zip(ours, theirs, strict=True)
            ),
            "cued": sum(each.trajectory.spans[-1].role == "answer" for each in ours),
        }
        return found | ({"run": _accuracy(ours), "export": _accuracy(theirs)} if is_graded else {})


def _generate(snippet: str, problems: Sequence[Problem]) -> list[tuple[str, bool]]:
    """Each reply, and whether the cap cut it."""
    names: dict[str, Any] = {"print": lambda _: None}
    with quiet_transformers():
        exec(snippet, names)
    generate, replies = names["generate"], []
    tokenizer, ends = generate.tokenizer, generate.model.generation_config.eos_token_id
    tokenizer.padding_side, tokenizer.pad_token = "left", tokenizer.pad_token or tokenizer.eos_token
    with progress("transformers", len(problems)) as advance:
        for start in range(0, len(problems), _BATCH):
            chats = list(map(_as_chat, problems[start : start + _BATCH]))
            inputs = tokenizer.apply_chat_template(
                chats,
                add_generation_prompt=True,
                padding=True,
                return_tensors="pt",
                return_dict=True,
            ).to(generate.model.device)
            output = generate.model.generate(**inputs, pad_token_id=tokenizer.pad_token_id)
            for ids in output[:, inputs["input_ids"].shape[1] :].tolist():
                end = next((at for at, token in enumerate(ids) if token in ends), None)
                replies.append((tokenizer.decode(ids[:end]), end is None))
                advance()
    return replies


def _as_chat(problem: Problem) -> list[dict[str, str]]:
    """What a user would send: the question, and only what came with it in the data."""
    system = [("system", problem.system)] if problem.system else []
    turns = [*system, *problem.history, ("user", problem.statement())]
    return [{"role": role, "content": text} for role, text in turns]


async def _grade(run: Rollout, text: str, is_cut: bool, grader: Grader) -> Rollout:
    reply = Span(role="step", ids=(), text=text, finish="length" if is_cut else "eos")
    return await roll_out(
        run.problem, Trajectory(run.problem, (run.trajectory.spans[0], reply)), grader
    )


def _answer(rollout: Rollout) -> str:
    """A reply that declares no answer is compared whole."""
    return (rollout.verdict.extracted or rollout.trajectory.reply).strip()


def _accuracy(rollouts: Sequence[Rollout]) -> dict[str, Any]:
    scores = [float(each.correct) for each in rollouts]
    return {"accuracy": fmean(scores), "ci95": list(interval(scores, 1))}
