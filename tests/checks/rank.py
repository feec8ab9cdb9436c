"""`stratagem check` for two ranks, of which the second crashes twice."""

from dataclasses import replace

from stratagem.checks import agreement, setting, suite
from stratagem.checks.finding import Finding
from stratagem.cli.main import main
from stratagem.core import ranks


def crash_alone(given):
    if ranks.rank():
        raise RuntimeError("a fault on one rank")
    return Finding(True, "fine")


def crash_before_a_collective(given):
    crash_alone(given)
    ranks.gather(None)


if __name__ == "__main__":
    setting.ON_CPU = replace(setting.ON_CPU, short=64, long=256, matrix=128)
    agreement.SECONDS_AFTER_A_CRASH = 1
    known = {check.name: check for check in suite.CHECKS}
    sharded = ("gradients_long", "rl_step_full", "memory_full", "rl_step_lora", "update_speed")
    suite.CHECKS = (
        known["environment"],
        suite.Check("alone", crash_alone),
        *(known[name] for name in (*sharded, "resume")),
        suite.Check("blocking", crash_before_a_collective, collective=True),
        suite.Check("later", crash_alone),
    )
    main()
