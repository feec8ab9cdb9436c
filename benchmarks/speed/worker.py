"""One contender in a process of its own, so that its peak memory is its own."""

import json
import sys
from pkgutil import resolve_name

from benchmarks.speed.workload import Workload

if __name__ == "__main__":
    resolve_name(f"benchmarks.speed.{sys.argv[1]}")(Workload(**json.loads(sys.argv[2])))
