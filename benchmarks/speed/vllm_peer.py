"""Runs in vLLM's own environment, without Stratagem."""

import json
import sys

from benchmarks.speed.workload import TEMPERATURE, TOP_P, report


def main() -> None:
    from vllm import LLM, SamplingParams

    work = json.loads(sys.argv[1])
    engine = LLM(
        work["model"],
        dtype=work["dtype"],
        max_model_len=max(map(len, work["ids"])) + work["tokens"],
        max_num_seqs=128,
        enable_prefix_caching=True,
        enforce_eager=True,
    )
    sampling = {"temperature": TEMPERATURE, "top_p": TOP_P, "ignore_eos": True, "detokenize": False}
    params = SamplingParams(n=work["samples"], max_tokens=work["tokens"], **sampling)

    def run(_: int) -> dict[str, int]:
        engine.reset_prefix_cache()
        prompts = [{"prompt_token_ids": ids} for ids in work["ids"]]
        replies = engine.generate(prompts, params, use_tqdm=False)
        return {"tokens": sum(len(each.token_ids) for reply in replies for each in reply.outputs)}

    report(run, work["repeats"])


if __name__ == "__main__":
    main()
