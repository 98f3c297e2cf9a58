"""Runs tasks in worker processes or on a Dask cluster. `executor.py` is the way in."""
