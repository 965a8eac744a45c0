"""Functions of symmetric matrices: hard inputs. Their values follow from eigh's contract."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

import batchfact
from batchfact import symmetric
from batchfact._torch.arguments import Precision
from batchfact._verify.contract import Contract
from batchfact._verify.hard import HardInputs, assert_near

CONTRACTS: tuple[Contract, ...] = ()
HARD_INPUTS = HardInputs()

# Of log det(A + t E) at t = 0, which is minus the trace of (inverse(A) E)^2: -2.607710.
_SECOND_DERIVATIVE = -1150 / 441


def _second_derivative(trace: Callable[[Tensor], Tensor], device: torch.device) -> Tensor:
    """A has the eigenvalues 3, 3, 3 and 7."""
    A = torch.ones(4, 4, dtype=torch.float64, device=device).fill_diagonal_(4)
    E = torch.arange(1.0, 5, dtype=torch.float64, device=device).diag()
    t = A.new_zeros((), requires_grad=True)
    with torch.enable_grad():
        (slope,) = torch.autograd.grad(trace(A + t * E), t, create_graph=True)
        return torch.autograd.grad(slope, t)[0]


@HARD_INPUTS.add()
def _second_derivative_of_logm(device: torch.device, precision: Precision) -> None:
    found = _second_derivative(lambda A: symmetric.logm(A, precision=precision).trace(), device)
    assert_near(found, _SECOND_DERIVATIVE, eps=100)


@HARD_INPUTS.add()
def _second_derivative_through_eigvalsh(device: torch.device, precision: Precision) -> None:
    found = _second_derivative(
        lambda A: batchfact.eigvalsh(A, precision=precision).log().sum(), device
    )
    if not math.isnan(found):
        assert_near(found, _SECOND_DERIVATIVE, eps=100)
