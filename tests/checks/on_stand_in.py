"""The checks that have CUDA branches, on the stand-in GPU and in the CPU's sizes."""

import json
import sys
from dataclasses import replace

from stratagem.checks import setting, suite, workload
from tests.cuda_stand_in.runtime import install

NAMES = "environment sampling_speed gradients_long rl_step_full memory_full update_speed"


def show(record):
    print(json.dumps(record | {"lower_right_calls": mode.calls.pop("LOWER_RIGHT", 0)}))


if __name__ == "__main__":
    mode = install()
    setting.on_gpu = lambda free_bytes: replace(workload.ON_CPU, short=64, matrix=128)
    checks = [check for check in suite.CHECKS if check.name in NAMES.split()]
    sys.exit(not suite.run_checks("cuda", show, checks))
