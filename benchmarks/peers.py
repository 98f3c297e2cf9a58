"""Every speed target beside its peers, each module in its own process.

python -m benchmarks.peers [MODULE ...]
"""

import os
import subprocess
import sys

MODULES = ("callbacks", "compiled", "signals", "sweep", "startup", "rl_speed", "reading")
_RUN = "from benchmarks.harness import report; from benchmarks.{} import comparisons; report(comparisons())"


def main(modules: list[str]) -> int:
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    statuses = [subprocess.call([sys.executable, "-c", _RUN.format(name)], env=environment) for name in modules]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(MODULES)))
