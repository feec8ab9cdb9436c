"""The SQL agent under another seed, or by GRPO in place of `teach`:

python -m experiments.sql_controls FOLDER SEED [RATE]
"""

import sys

import stratagem
from examples.sql_agent import ASKS, TEAMS, query, row

if __name__ == "__main__":
    keys: dict[str, object] = {"seed": int(sys.argv[2]), "stages.before": "default"}
    if sys.argv[3:]:
        rl = {"kind": "rl", "method": "plain", "tokens": 10_000, "batch": 8, "rollouts": 4}
        rl |= {"lr": float(sys.argv[3]), "schedule": "constant", "lora": {"rank": 16}}
        stages = {"rl": rl | {"micro_batch_tokens": 2048}, "after": {"kind": "eval"}}
        keys = {"seed": keys["seed"], "stages": stages}
    rows = [row(ask, team, pay) for ask in ASKS for team in TEAMS for pay in range(20, 70, 3)]
    problems = stratagem.load_problems(rows, tools=[query])
    stratagem.teach(
        "ibm-granite/granite-4.0-350m", problems, sys.argv[1], tokens=10_000, overrides=keys
    )
