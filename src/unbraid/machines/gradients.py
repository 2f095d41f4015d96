"""The energies' gradients in closed form, which take a third less work than autograd's.

Each function is given a weight for every row, (N, 1), and returns the weighted sum over the rows.
With the data weighted by ``1/N`` and the machine's samples by ``−1/N``, the gradient is that of
``−log P(data)``. The units are taken as constants.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from unbraid.machines.disentangling import DisentanglingMachine, State, gate, gate_slope
from unbraid.machines.matching import Images, MatchingMachine
from unbraid.machines.units import BINARY, widened
from unbraid.products import product


def weighted_energy(machine: DisentanglingMachine, state: State, weights: Tensor) -> Tensor:
    """Eq. 1 and Eq. 10 of Reed et al., with the gradients of their §3.2."""
    with torch.no_grad():
        v = state.visible - machine.visible_offset
        pull = -weights.to(v.dtype)  # Each weight's gradient is minus its own term.
        codes = {name: machine.centred(name, state.hidden[name]) for name in machine.groups}
        linear, others = [(machine.visible_bias, (pull * v).sum(0))], []
        for name, group in machine.groups.items():
            pulled = pull * codes[name]
            linear.append((group.bias, pulled.sum(0)))
            if group.additive is not None:
                linear.append((group.additive, product(v.T, pulled)))
            if name in state.labels:
                linear.append((group.labels, product(pulled.T, state.labels[name])))
                linear.append((group.label_bias, (pull * state.labels[name]).sum(0)))
        if machine.n_factors:
            responses = {name: machine.response(name, state.hidden[name]) for name in codes}
            gated = pull * gate([*responses.values()])
            linear.append((machine.visible_factors, product(v.T, gated)))
            factors = pull * product(v, machine.visible_factors)
            for name, group in machine.groups.items():
                slope = gate_slope(a for other, a in responses.items() if other != name)
                others.append((group.factors, product(codes[name].T, factors * slope)))
        # Every term of the energy holds exactly one of the ``linear`` weights, once.
        linear = [(weight, widened(gradient)) for weight, gradient in linear]
        value = (weights[:, 0] * machine.visible_units.self_energy(widened(v))).sum()
        value += sum(weight.flatten() @ gradient.flatten() for weight, gradient in linear)
    return _with_gradient(value, linear + [(weight, widened(g)) for weight, g in others])


def weighted_free_energy(machine: MatchingMachine, images: Images, weights: Tensor) -> Tensor:
    """Eq. 10 of Susskind et al. without its sign, with the updates of their Algorithm 1."""
    x, y, x_responses, y_responses = images
    with torch.no_grad():
        pull, products = -weights.to(x.dtype), x_responses * y_responses
        total_input = machine.hidden_input(products)
        h = BINARY.mean(total_input)
        gates = pull * machine.gates(h)
        pulled = (pull * (h - machine.offset)).view(-1, len(machine.u))
        from_x, from_y = widened(x) - machine.v, widened(y) - machine.y_bias
        gradients = [
            product(x.T, gates * y_responses),
            product(y.T, gates * x_responses),
            product(pulled.T, products.view(len(pulled), -1)),
            widened(pull * h).view(-1, len(machine.u)).sum(0),
            -weights[:, 0] @ from_x,
            -weights[:, 0] @ from_y,
        ]
        containment = (from_x.square().sum(1) + from_y.square().sum(1)) / 2
        value = weights[:, 0] @ (containment - machine.summed_out(total_input))
    tensors = machine.x_filters, machine.y_filters, machine.U, machine.u, machine.v, machine.y_bias
    return _with_gradient(value, [*zip(tensors, map(widened, gradients), strict=True)])


def _with_gradient(value: Tensor, gradients: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """A scalar that autograd takes to have these gradients, by each of these tensors."""
    tensors, known = zip(*gradients, strict=True)
    loss: Tensor = _KnownGradient.apply(value, known, *tensors)  # type: ignore[no-untyped-call]
    return loss


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, value: Tensor, gradients: Sequence[Tensor], *_: Tensor) -> Tensor:
        context.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(scale * gradient for gradient in context.gradients)
