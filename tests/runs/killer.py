"""Kills runs with SIGKILL and resumes them. Each is forked from here, to spare it the imports."""

import gc
import os
import signal
import sys
import time
import traceback
from pathlib import Path
from random import Random

import peft  # noqa: F401
import torch.distributed.checkpoint  # noqa: F401
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaForCausalLM  # noqa: F401

from stratagem.runs.run import run

KILLS, DURING_A_SAVE = 20, 6


def start(recipe, out, dies_at_sync=None):
    if child := os.fork():
        return child
    sync, countdown = os.fsync, [dies_at_sync]

    def fatal_sync(descriptor):
        if dies_at_sync and any(out.glob("*/checkpoints/.step-*.partial")):
            countdown[0] -= 1
            if not countdown[0]:
                os.kill(os.getpid(), signal.SIGKILL)
        sync(descriptor)

    os.fsync = fatal_sync
    try:
        run(recipe, out)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def was_killed(child):
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL), code
    return code != 0


def main(recipe, folder):
    gc.freeze()
    random, began = Random(0), time.monotonic()
    assert not was_killed(start(recipe, folder / "whole"))
    seconds, kills, number = time.monotonic() - began, 0, 0
    while kills < KILLS:
        out = folder / f"killed-{number}"
        if kills % 2 and kills < 2 * DURING_A_SAVE:
            child = start(recipe, out, random.randint(1, 6))
        else:
            child = start(recipe, out)
            time.sleep(random.uniform(0.1, 0.6) * seconds)
            os.kill(child, signal.SIGKILL)
        if was_killed(child):
            kills += 1
        else:
            number += 1
    assert not was_killed(start(recipe, folder / f"killed-{number}"))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
