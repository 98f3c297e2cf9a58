"""Parameter sweeps and walk-forward tests. `api.py` is the way in."""
