"""Figures as JSON that is safe inside a script element. `templates/page.js` unpacks it."""

import base64
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from markupsafe import Markup


class Figures:
    """A page's figures. Each array is stored once, in binary, however many figures draw it."""

    def __init__(self) -> None:
        self._figures: list[Mapping[str, Any]] = []
        self._arrays: dict[bytes, int] = {}

    def add(self, figure: Mapping[str, Any]) -> int:
        self._figures.append(figure)
        return len(self._figures) - 1

    def json(self) -> Markup:
        figures = msgspec.Raw(msgspec.json.encode(self._figures, enc_hook=self._pack))
        arrays = [base64.b64encode(data).decode() for data in self._arrays]
        text = msgspec.json.encode({"figures": figures, "arrays": arrays}).decode()
        # Without "<", no text can end the script element or open a comment in it.
        return Markup(text.replace("<", "\\u003c"))

    def _pack(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic):
            raise TypeError(f"a figure cannot hold {value!r:.60}; give numbers, text, lists or numpy arrays")
        if value.ndim != 1 or value.dtype.kind not in "fiuM":
            return value.tolist()
        is_time = value.dtype.kind == "M"
        numbers = value.astype("M8[ms]").view(np.int64) if is_time else value
        place = self._arrays.setdefault(numbers.astype("<f8").tobytes(), len(self._arrays))
        return {"$times" if is_time else "$numbers": place}
