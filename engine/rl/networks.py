"""The torch side of a policy: its network, built in or the user's."""

from collections.abc import Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.backends import mkldnn

from engine.errors import UserError
from engine.rl.code import load_callable
from engine.rl.model_file import Model
from engine.rl.observation import Floats, ObservationSpec
from engine.rl.policy import NumpyNetwork, Predict, output_count

_LARGE_BATCH = 256
_PROCESSOR: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()  # older releases of torch cannot tell
_HAS_ONEDNN = mkldnn.is_available()  # type: ignore[no-untyped-call]
# torch multiplies matrices with MKL, which leaves AVX-512 unused on AMD's processors. oneDNN is twice as fast there.
_ONEDNN_IS_FASTER = _HAS_ONEDNN and _PROCESSOR.get("avx512_f") and "AMD" in _PROCESSOR.get("cpu_name", "")
_LARGE_PRODUCT = 3_000_000  # multiplications in a layer; with fewer, the call costs more than it saves


class Shape(NamedTuple):
    """What a user's network is built from. It maps (batch, inputs) to (batch, outputs)."""

    bars: int
    columns: int
    inputs: int  # for each symbol: bars × columns, oldest bar first, and then its position, if that is observed
    outputs: int

    @property
    def symbols(self) -> int:
        return self.inputs // (self.bars * self.columns + 1) or 1


class OneDnnLayers(torch.autograd.Function):
    """`values = relu(values @ weight + bias)` for each weight and bias in turn.

    Going back, it overwrites the gradient that it is given, and finds none for the first `values`.
    """

    @staticmethod
    def forward(context: Any, values: Tensor, *parameters: Tensor) -> Tensor:
        context.weights, between = parameters[::2], [values]
        for weight, bias in zip(context.weights, parameters[1::2], strict=True):
            between.append(_product(between[-1], weight, bias, "relu"))
        context.save_for_backward(*between)
        return between[-1]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        between, gradients = context.saved_tensors, list[Tensor]()
        for layer in reversed(range(len(context.weights))):
            torch.ops.aten.threshold_backward.grad_input(gradient, between[layer + 1], 0, grad_input=gradient)
            gradients[:0] = _product(between[layer].T, gradient), gradient.sum(0)
            if layer:
                gradient = _product(gradient, context.weights[layer].T)
        return None, *gradients


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise.default(left, right.T, bias, activation, [], "")
    return product


class Mlp(nn.Module):
    """Linear layers with ReLU between. One module, since at these sizes a module's call costs as much as its work."""

    def __init__(self, widths: Sequence[int], last_gain: float, last_bias: Sequence[float] = ()) -> None:
        super().__init__()
        self.weights = nn.ParameterList(nn.init.xavier_uniform_(torch.empty(pair)) for pair in pairwise(widths))
        self.biases = nn.ParameterList(torch.zeros(width) for width in widths[1:])
        self.weights[-1].data *= last_gain
        self.biases[-1].data[: len(last_bias)] = torch.tensor(last_bias)
        self._layers = list(zip(self.weights, self.biases, strict=True))

    def forward(self, values: Tensor) -> Tensor:
        """The hidden layers work in the precision of `values`; the outputs are always float32."""
        *hidden, (last_weight, last_bias) = self._layers
        if mixed := values.dtype is torch.bfloat16:
            hidden = [(weight.bfloat16(), bias.bfloat16()) for weight, bias in hidden]
        products = len(values) * sum(weight.numel() for weight, _ in hidden)
        if _ONEDNN_IS_FASTER and products > _LARGE_PRODUCT * len(hidden) and values.is_cpu and not mixed:
            values = OneDnnLayers.apply(values, *chain(*hidden))  # type: ignore[no-untyped-call]
        else:
            for weight, bias in hidden:
                values = torch.addmm(bias, values, weight).relu_()
        if mixed:
            values = values.float()
        if len(values) >= _LARGE_BATCH:
            last_weight = last_weight.T.contiguous().T  # BLAS is twice as fast on a narrow matrix stored by column
        return torch.addmm(last_bias, values, last_weight)


class Builder(NamedTuple):
    """Makes the networks of one policy."""

    spec: ObservationSpec
    hidden: Sequence[int]
    reference: str | None
    base: Path | None
    device: torch.device

    def build(self, outputs: int, last_gain: float = 1.0, last_bias: Sequence[float] = ()) -> nn.Module:
        if self.reference is None:
            return Mlp([self.spec.size, *self.hidden, outputs], last_gain, last_bias).to(self.device)
        shape = Shape(self.spec.obs_length, self.spec.columns, self.spec.size, outputs)
        make = load_callable(self.reference, self.base, {}, "network")
        if isinstance(make, nn.Module):
            raise UserError(f"the network {self.reference} is already built; name a class or function of `shape`")
        network = make(shape)
        if not isinstance(network, nn.Module):
            raise UserError(f"the network {self.reference} must give a torch.nn.Module, not {network!r:.60}")
        with torch.no_grad():
            given = tuple(getattr(network.eval()(torch.zeros(2, shape.inputs)), "shape", ()))
        if given != (2, outputs):
            raise UserError(
                f"the network {self.reference} must map (2, {shape.inputs}) to (2, {outputs}), but gave {given}; "
                "size its last layer by shape.outputs"
            )
        return network.train().to(self.device)


def check_own_network(builder: Builder, outputs: int) -> None:
    """Refuse a network that would train without complaint, and then trade as some other network."""
    builder = builder._replace(device=torch.device("cpu"))
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        network, restored = builder.build(outputs).eval(), builder.build(outputs).eval()
        restored.load_state_dict(network.state_dict())
        batch = torch.rand(4, builder.spec.size)

        def differs(other: Tensor) -> bool:
            return not torch.allclose(network(batch), other, rtol=1e-3, atol=1e-4, equal_nan=True)

        if not any(one.requires_grad for one in network.parameters()):
            fault = "has no parameters to train; hold its layers in attributes, nn.Sequential or nn.ModuleList"
        elif differs(network(batch)):
            fault = "gives other outputs each time in eval mode; use nn.Dropout, and keep no state between calls"
        elif differs(restored(batch)):
            fault = "has weights that a model file would miss; use nn.ModuleList, nn.Parameter or register_buffer"
        elif differs(torch.cat([network(row).reshape(1, -1) for row in batch[:, None]])):
            fault = "mixes the rows of a batch, which are separate observations; look for a missing batch_first=True"
        else:
            return
    raise UserError(f"the network {builder.reference} {fault}")


def gains_from_bfloat16(network: nn.Module) -> bool:
    """Only where the processor has instructions for it. Emulated, it is slower than float32."""
    on_cpu = next(network.parameters()).device.type == "cpu"
    return isinstance(network, Mlp) and on_cpu and bool(_PROCESSOR.get("avx512_bf16"))


def predictor(network: nn.Module) -> Predict:
    """The network's outputs for one observation or a batch, with whatever weights it has when called."""
    device = next(network.parameters()).device
    if isinstance(network, Mlp) and device.type == "cpu":
        return NumpyNetwork({name: values.numpy() for name, values in network.state_dict().items()})

    def predict(observations: Floats) -> Floats:
        if training := network.training:
            network.eval()
        with torch.no_grad():
            batch = torch.tensor(observations, device=device).reshape(-1, observations.shape[-1])
            outputs: Floats = network(batch).cpu().numpy()
        if training:
            network.train()
        return outputs.reshape(*observations.shape[:-1], -1)

    return predict


def weights_of(network: nn.Module) -> dict[str, NDArray[Any]]:
    return {name: values.cpu().numpy().copy() for name, values in network.state_dict().items()}


def restored_network(model: Model, base: Path | None, owner: str, reference: str | None = None) -> Predict:
    card = model.card
    builder = Builder(card.observation, (), reference or card.network, base, torch.device("cpu"))
    with torch.random.fork_rng(devices=[]):
        network = builder.build(output_count(card.orders, card.observation))
    try:
        network.load_state_dict({name: torch.tensor(values) for name, values in model.weights.items()})
    except RuntimeError as error:
        cause = str(error).splitlines()[-1].strip()
        raise UserError(
            f"{owner} does not fit the network {card.network}: {cause} Restore it, or train again"
        ) from None
    return predictor(network.eval())


def choose_device(name: str) -> torch.device:
    """The name "auto" stands for the GPU if there is one."""
    found = torch.accelerator.current_accelerator() if name != "cpu" and torch.accelerator.is_available() else None
    if name in ("auto", "cpu"):
        return found or torch.device("cpu")
    count = torch.accelerator.device_count() if found else 0
    known = [found.type, *(f"{found.type}:{index}" for index in range(count))] if found else []
    if name not in known:
        raise UserError(
            f"this machine's torch has no device {name!r}; choose from {', '.join(['auto', 'cpu', *known])}"
        )
    return torch.device(name)
