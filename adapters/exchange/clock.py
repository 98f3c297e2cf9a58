"""The exchange's clock, as last sampled, and how long a sample may be relied on."""

import time

_STEADY_SAMPLING = 2.0  # seconds
_UNSTEADY_SAMPLING = 0.2
_SURPRISE_MS = 1500  # some exchanges tell whole seconds only
_WARY_SECONDS = 10.0


class Clock:
    """A clock that runs fast, stands still or jumps is sampled more often for a while."""

    def __init__(self) -> None:
        self._sample: tuple[int, float] | None = None  # its reading, and our monotonic time then
        self._offset_ms = 0.0
        self._surprised_at = self._moved_at = time.monotonic()

    def record(self, now_ms: int) -> None:
        here = time.monotonic()
        offset_ms = now_ms - here * 1000
        if self._sample is None or abs(offset_ms - self._offset_ms) > _SURPRISE_MS:
            self._offset_ms, self._surprised_at = offset_ms, here
        if self._sample is None or now_ms != self._sample[0]:
            self._moved_at = here
        self._sample = now_ms, here

    def estimate_ms(self) -> int | None:
        sample = self._sample  # another thread may replace it
        return None if sample is None else sample[0] + int((time.monotonic() - sample[1]) * 1000)

    @property
    def still_for(self) -> float:
        return time.monotonic() - self._moved_at

    @property
    def is_unsteady(self) -> bool:
        return time.monotonic() - self._surprised_at < _WARY_SECONDS

    @property
    def longest_sleep(self) -> float:
        return _UNSTEADY_SAMPLING if self.is_unsteady else _STEADY_SAMPLING
