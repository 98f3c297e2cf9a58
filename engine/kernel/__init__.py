"""The whole broker: every rule about fills, sizes, fees and cash. `docs/fills.md` states those rules.

It is plain Python within numba's subset, and works only on the records of `state`. Python can interpret it, and numba
can compile it, over the same bytes and to the same bit. Start reading at `step`.
"""
