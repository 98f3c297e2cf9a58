"""What this computer offers: its cores, and a folder for caches."""

import os
from pathlib import Path

import platformdirs


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cache_root(chosen: str | None = None) -> Path:
    root = chosen or os.environ.get("CANDLEBUS_CACHE") or platformdirs.user_cache_dir("candlebus", False)
    return Path(root).expanduser()
