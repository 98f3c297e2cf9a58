"""`python -m benchmarks.paper_kills [KILLS]`: SIGKILL a live paper run at random moments, then audit its journal."""

import sys
import tempfile
from pathlib import Path

from tests.live.crashes import kill_repeatedly

if __name__ == "__main__":
    kills = int(sys.argv[1]) if sys.argv[1:] else 100
    with tempfile.TemporaryDirectory() as folder:
        bars, fills, commands, alerts = kill_repeatedly(Path(folder), kills)
    print(f"{kills} kills: {bars:,} timestamps, {fills:,} fills and {commands:,} commands, each once and as backtested")
    print(f"{alerts:,} of those fills were told by alert, and none twice")
