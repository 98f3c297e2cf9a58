"""Parameter sweeps and walk-forward tests. Start at `sweep.py` or `walk_forward.py`."""
