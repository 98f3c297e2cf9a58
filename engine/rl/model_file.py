"""Policies on disk.

One of ours is a safetensors file whose metadata, the card, says how it was made and what it expects. Another library's
agent keeps its own weights, so its file holds only what it expects, as JSON.
"""

import hashlib
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from engine.core.settings import BrokerSettings
from engine.errors import UserError
from engine.market.tape import Tape
from engine.market.timeframes import format_timeframe
from engine.outputs import begins_with, writing_file
from engine.rl.code import is_own, stays_inside
from engine.rl.observation import ObservationSpec
from engine.rl.settings import Algo, Orders, Size
from engine.terminal import name_some

VERSION = 2
WRITER = "a training run"
_KEY = "candlebus"  # the only one, since safetensors writes several in a random order

Arrays = Mapping[str, NDArray[Any]]


class Period(msgspec.Struct, frozen=True):
    first: datetime
    last: datetime

    @classmethod
    def of(cls, tape: Tape, steps: range) -> "Period":
        return cls(tape.time_at(steps[0]), tape.time_at(steps[-1]))


class AgentSpec(msgspec.Struct, frozen=True, kw_only=True):
    """How a policy observes and acts, and the bars and costs that shaped it."""

    orders: Orders
    size: Size = "account"
    bounds: tuple[tuple[float, float], ...] = ()  # of target weights: each symbol's least and most
    observation: ObservationSpec
    code: dict[str, str] = {}  # a digest of each plug-in that trading needs
    symbols: tuple[str, ...]
    timeframe: str
    trained_on: Period
    selected_on: Period | None = None
    broker: BrokerSettings

    def symbols_among(self, symbols: list[str], watched: Container[str]) -> list[str]:
        """Those of a run's symbols that it trades. Weights are for those that it was trained on, in that order."""
        offered = [symbol for symbol in symbols if symbol not in watched]
        if not self.bounds or len(offered) == len(self.symbols) == 1:
            return offered
        if missing := [symbol for symbol in self.symbols if symbol not in offered]:
            raise UserError(
                f"the policy sets weights for {name_some(self.symbols)}, and cannot trade {name_some(missing)} here"
            )
        return list(self.symbols)

    def misfit(self, bar_length: int) -> str:
        """Why it cannot trade bars of this length, or nothing. A length of 0 is one that is not known yet."""
        timeframe = format_timeframe(bar_length) if bar_length else self.timeframe
        return f"trained on {self.timeframe} bars, and these are {timeframe}" * (timeframe != self.timeframe)

    def unused_settings(self, broker: BrokerSettings) -> list[str]:
        """A sentence on those that its actions cannot use, if there are any."""
        unused = ["allow_short"] * broker.allow_short
        unused += ["leverage"] * (
            self.size == "account" and any(broker.of("leverage", one) > 1 for one in self.symbols)
        )
        if self.bounds or not unused:
            return []
        return [
            f"A policy of {self.orders} orders only buys with its cash and sells what it holds, so it makes no use of "
            f'{" or ".join(unused)}. One with orders = "weights" does.'
        ]


class Card(AgentSpec, frozen=True, kw_only=True):
    algo: Algo
    network: str | None
    seed: int
    settings: dict[str, Any]  # the trainer's, for the record
    steps: int = 0  # of training behind these weights
    temperature: float = 1.0  # what PPO's log-odds were divided by at that step
    rule: str | None = None  # the simple rule that the weights spell out, if the trained network did not beat it
    validation_return: float | None = None


@dataclass(frozen=True)
class Model:
    card: Card
    weights: Arrays


class _Header(msgspec.Struct):
    version: int
    kind: str = ""
    checksum: str = ""
    content: msgspec.Raw = msgspec.Raw()


class _SpecFile(msgspec.Struct):
    candlebus: int  # the format's version
    agent: AgentSpec


def save_model(model: Model, path: Path) -> None:
    write_arrays(path, "model", model.card, model.weights)


def load_model(path: Path | str, algo: str = "ppo|dqn") -> Model:
    """Reads numbers and text only: no code that the file names is run. `algo` is for the advice if it is missing."""
    path = Path(path)
    if not path.is_file():
        raise UserError(f"{path}: no such model file; make it with: candlebus train CONFIG --algo {algo} --out {path}")
    content, weights = read_arrays(path, "model")
    try:
        fields = msgspec.json.decode(content, type=dict)
        fields.setdefault("orders", "limit" if fields.get("algo") == "ppo" else "market")  # format 1 had no others
        card = msgspec.convert(fields, Card)
    except msgspec.DecodeError as error:
        raise _damaged(path, "model", error) from None
    if not all(np.isfinite(values).all() for values in weights.values()):
        raise _damaged(path, "model", "some weights are not numbers")
    _check_code(path, [*card.observation.features, card.network or "", *card.code])
    return Model(card, weights)


def save_spec(spec: AgentSpec, path: Path) -> None:
    with writing_file(path, lambda old: begins_with(old, rb'\{\s*"candlebus"'), "an env") as scratch:
        scratch.write_bytes(msgspec.json.format(msgspec.json.encode(_SpecFile(VERSION, spec))) + b"\n")


def load_spec(path: Path) -> AgentSpec:
    try:
        file = msgspec.json.decode(path.read_bytes(), type=_SpecFile)
    except (OSError, msgspec.DecodeError) as error:
        raise UserError(f"{path} is not a file that an env's save() wrote: {error}") from None
    _check_version(path, file.candlebus)
    _check_code(path, [*file.agent.observation.features, *file.agent.code])
    return file.agent


def holds(kind: str) -> Callable[[Path], bool]:
    """The test of whether a file is a model, or a checkpoint, that training wrote."""
    return partial(
        begins_with, pattern=rb'.{8}\{"__metadata__":\{"%b":"[^,]*,\\"kind\\":\\"%b' % (_KEY.encode(), kind.encode())
    )


def write_arrays(path: Path, kind: str, content: object, arrays: Arrays) -> None:
    arrays = {name: np.asarray(values, order="C") for name, values in arrays.items()}
    text = msgspec.json.encode(content)
    header = msgspec.json.encode(_Header(VERSION, kind, _checksum(text, arrays), msgspec.Raw(text)))
    with writing_file(path, holds(kind), WRITER) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, {_KEY: header.decode()}))


def read_arrays(path: Path, kind: str) -> tuple[bytes, Arrays]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(_KEY)
            if text is None:
                raise UserError(f"{path} is a safetensors file, but not a {kind} that `candlebus train` wrote")
            header = msgspec.json.decode(text, type=_Header)
            _check_version(path, header.version)
            names = file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, msgspec.DecodeError, OSError, TypeError) as error:
        raise _damaged(path, kind, error) from None
    if header.kind != kind:
        raise UserError(f"{path} is a {header.kind!r} file, not a {kind}")
    if header.checksum != _checksum(bytes(header.content), arrays):
        raise _damaged(path, kind, "its checksum does not match")
    return bytes(header.content), arrays


def _check_version(path: Path, version: int) -> None:
    if version > VERSION:
        raise UserError(f"{path} has format {version}, and this Candlebus reads {VERSION}; upgrade it")


def _check_code(path: Path, references: list[str]) -> None:
    for reference in filter(is_own, references):
        if not stays_inside(reference):
            raise UserError(f"{path} names code outside the project, {reference!r}, which it may not run")


def _checksum(text: bytes, arrays: Arrays) -> str:
    digest = hashlib.sha256(text)
    for name, values in sorted(arrays.items()):
        digest.update(f"{name} {values.dtype} {values.shape}".encode())
        digest.update(values.tobytes())
    return digest.hexdigest()


def _damaged(path: Path, kind: str, cause: object) -> UserError:
    remedy = "restore it, or train again" if kind == "model" else "delete it to start afresh"
    return UserError(f"{path} is damaged, or is not a {kind} file ({cause}); {remedy}")
