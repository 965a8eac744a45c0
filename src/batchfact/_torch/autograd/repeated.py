"""Makes a higher derivative NaN where it would go through eigenvectors that have no derivative.

A first derivative that is written in the eigenpairs can be right at repeated eigenvalues while its
own derivative is not: that divides rounding errors, or zeros, by the gaps between the eigenvalues.
"""

from typing import Any

import torch
from torch import Tensor

from batchfact._runtime.torch_private import is_differentiated, transforms_are_active
from batchfact._torch.autograd import rule


def may_be_differentiated(tensor: Tensor) -> bool:
    return is_differentiated(tensor) or transforms_are_active()


def guarded(derivative: Tensor, w: Tensor, V: Tensor, order: int = 1) -> Tensor:
    """A derivative of that order, whose own is NaN for matrices whose eigenvalues are too close."""
    if not (may_be_differentiated(w) and w.shape[-1] > 1):
        return derivative
    result: Tensor = rule.apply("NeedsGaps", derivative, w, V, order)
    return result


def _nan_if_too_close(w: Tensor, V: Tensor, order: int, *changes: Tensor | None) -> Tensor:
    """Zero for the other matrices, and for those that the next derivative does not concern."""
    # That derivative errs by up to eps / gap^power. It is kept if a third of its digits are right.
    power = 2 * order - 1
    least_gap = torch.finfo(V.dtype).eps ** (2 / 3 / power) * w.abs().amax(-1)
    is_concerned = torch.zeros_like(least_gap, dtype=torch.bool)
    for change in changes:
        if change is not None:
            in_rows = (change != 0).any(-1)
            is_concerned = is_concerned | (in_rows.any(-1) if change.ndim > w.ndim else in_rows)
    return torch.where(is_concerned & (w.diff().amin(-1) <= least_gap), torch.nan, 0)


def _spread(of_matrix: Tensor, like: Tensor) -> Tensor:
    each = of_matrix.reshape(*of_matrix.shape, *[1] * (like.ndim - of_matrix.ndim))
    return each.to(like.dtype).expand(like.shape)


class NeedsGaps(rule.Rule):
    @staticmethod
    def forward(*args: Any) -> Any:
        return args[0].clone()

    @staticmethod
    def keep(inputs: tuple[Any, ...], output: Any) -> tuple[Tensor, ...]:
        return inputs[:3]

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (_, w, V), (order,) = ctx.saved_tensors, ctx.options
        if grads[0] is None:
            return (None,) * 4
        grad_w = _spread(_nan_if_too_close(w, V, order, grads[0]), w)
        return grads[0], guarded(grad_w, w, V, order + 1), None, None

    @staticmethod
    def tangents(ctx: Any, kept: list[Tensor], *tangents: Any) -> Any:
        (x, w, V), (dx, dw, dV, _), (order,) = kept, tangents, ctx.options
        nans = _spread(_nan_if_too_close(w, V, order, dw, dV), x)
        return guarded(nans.clone() if dx is None else dx + nans, w, V, order + 1)
