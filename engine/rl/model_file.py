"""A trained policy on disk: a safetensors file whose metadata says how it was made and what it expects."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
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
from engine.rl.code import stays_inside
from engine.rl.observation import ObservationSpec
from engine.rl.settings import Algo, Size

VERSION = 1
_KEY = "candlebus"  # the only one, since safetensors writes several in a random order

Arrays = Mapping[str, NDArray[Any]]


class Period(msgspec.Struct, frozen=True):
    first: datetime
    last: datetime

    @classmethod
    def of(cls, tape: Tape, steps: range) -> "Period":
        return cls(tape.time_at(steps[0]), tape.time_at(steps[-1]))


class Card(msgspec.Struct, frozen=True, kw_only=True):
    algo: Algo
    observation: ObservationSpec
    network: str | None
    size: Size
    code: dict[str, str]  # a digest of each plug-in that trading needs
    symbols: tuple[str, ...]
    timeframe: str
    trained_on: Period
    selected_on: Period | None
    broker: BrokerSettings
    seed: int
    settings: dict[str, Any]  # the trainer's, for the record
    steps: int = 0  # of training behind these weights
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


def save_model(model: Model, path: Path) -> None:
    write_arrays(path, "model", model.card, model.weights)


def load_model(path: Path | str, algo: str = "ppo|dqn") -> Model:
    """Reads numbers and text only: no code that the file names is run. `algo` is for the advice if it is missing."""
    path = Path(path)
    if not path.is_file():
        raise UserError(f"{path}: no such model file; make it with: candlebus train CONFIG --algo {algo} --out {path}")
    content, weights = read_arrays(path, "model")
    try:
        card = msgspec.json.decode(content, type=Card)
    except msgspec.DecodeError as error:
        raise _damaged(path, "model", error) from None
    if not all(np.isfinite(values).all() for values in weights.values()):
        raise _damaged(path, "model", "some weights are not numbers")
    for reference in (*card.observation.features, card.network or "", *card.code):
        if not stays_inside(reference):
            raise UserError(f"{path} names code outside the project, {reference!r}, which a model may not run")
    return Model(card, weights)


def write_arrays(path: Path, kind: str, content: object, arrays: Arrays) -> None:
    arrays = {name: np.asarray(values, order="C") for name, values in arrays.items()}
    text = msgspec.json.encode(content)
    header = msgspec.json.encode(_Header(VERSION, kind, _checksum(text, arrays), msgspec.Raw(text)))
    write_whole(path, safetensors.numpy.save(arrays, {_KEY: header.decode()}))


def read_arrays(path: Path, kind: str) -> tuple[bytes, Arrays]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(_KEY)
            if text is None:
                raise UserError(f"{path} is a safetensors file, but not a {kind} that `candlebus train` wrote")
            header = msgspec.json.decode(text, type=_Header)
            if header.version > VERSION:
                raise UserError(f"{path} has format {header.version}, and this Candlebus reads {VERSION}; upgrade it")
            names = file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, msgspec.DecodeError, OSError, TypeError) as error:
        raise _damaged(path, kind, error) from None
    if header.kind != kind:
        raise UserError(f"{path} is a {header.kind!r} file, not a {kind}")
    if header.checksum != _checksum(bytes(header.content), arrays):
        raise _damaged(path, kind, "its checksum does not match")
    return bytes(header.content), arrays


def write_whole(path: Path, data: bytes) -> None:
    """Whatever happens, `path` holds either what it held or all of `data`."""
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from None


def _checksum(text: bytes, arrays: Arrays) -> str:
    digest = hashlib.sha256(text)
    for name, values in sorted(arrays.items()):
        digest.update(f"{name} {values.dtype} {values.shape}".encode())
        digest.update(values.tobytes())
    return digest.hexdigest()


def _damaged(path: Path, kind: str, cause: object) -> UserError:
    remedy = "restore it, or train again" if kind == "model" else "delete it to start afresh"
    return UserError(f"{path} is damaged, or is not a {kind} file ({cause}); {remedy}")
