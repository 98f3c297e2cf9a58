"""The `[paper]` table of a config."""

from typing import Annotated

import msgspec


class PaperSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    warmup: Annotated[int, msgspec.Meta(ge=0, le=1_000_000)] | None = None  # bars of history before the first trade
    publish: str | int | None = None  # a ZeroMQ address, or "off"; by default a free port on loopback
    pace: Annotated[float, msgspec.Meta(ge=0, le=86_400)] = 0.0  # seconds between the bars of a replay
