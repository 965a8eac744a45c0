"""First and second divided differences of the named functions, at ascending points in float64.

f[a, b] is (f(b) - f(a)) / (b - a), and f[a, b, c] is (f[b, c] - f[a, b]) / (c - a). Both are
symmetric in their points, and where those meet they become f' and f'' / 2.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from batchfact._torch.autograd.blas import times

# In units of a function's `length`. The quotient for f[a, b, c] errs by eps / gap, and the mean of
# f'' / 2 by gap^2, so at this gap both have ten digits.
_CLOSE = 1e-5


@dataclass(frozen=True)
class Power:
    p: float

    def derivative(self, x: Tensor, order: int) -> Tensor:
        factor = (1, self.p, self.p * (self.p - 1))[order]
        return factor * x ** (self.p - order if factor else 0)

    def length(self, x: Tensor) -> Tensor:
        """Of a step from x over which the function is nearly straight."""
        return x.abs() / max(1, abs(self.p))

    def rise(self, x: Tensor, step: Tensor) -> Tensor:
        """f(x + step) - f(x) for a short step, with no cancellation."""
        return step if self.p == 1 else x**self.p * (self.p * (step / x).log1p()).expm1()


class Log:
    def derivative(self, x: Tensor, order: int) -> Tensor:
        return Power(-1).derivative(x, order - 1) if order else x.log()

    def length(self, x: Tensor) -> Tensor:
        return x

    def rise(self, x: Tensor, step: Tensor) -> Tensor:
        return (step / x).log1p()


class Exp:
    def derivative(self, x: Tensor, order: int) -> Tensor:
        return x.exp()

    def length(self, x: Tensor) -> Tensor:
        return torch.ones_like(x)

    def rise(self, x: Tensor, step: Tensor) -> Tensor:
        return x.exp() * step.expm1()


Function = Power | Log | Exp


def named(name: str, p: float) -> Function:
    """Compiled code can hand a rule only such plain values."""
    functions: dict[str, Function] = {"power": Power(p), "log": Log(), "exp": Exp()}
    return functions[name]


def first(f: Function, x: Tensor) -> Tensor:
    """The matrix of f[x[i], x[j]]."""
    a, steps = x.unsqueeze(-1), x.unsqueeze(-2) - x.unsqueeze(-1)
    values, are_equal = f.derivative(a, 0), steps == 0
    is_short = steps.abs() < 0.5 * f.length(a)
    # The branch that is not taken must have a finite derivative too.
    short = f.rise(torch.where(a == 0, f.length(a) == 0, a), torch.where(is_short, steps, 0))
    rises = torch.where(is_short, short, values.mT - values)
    return torch.where(are_equal, f.derivative(a, 1), rises / torch.where(are_equal, 1, steps))


def second_form(f: Function, x: Tensor, E: Tensor, H: Tensor) -> Tensor:
    """Entry (i, j) is the sum over k of f[x[i], x[k], x[j]] (E[i, k] H[k, j] + H[i, k] E[k, j]).

    E and H are Hermitian, and so is the result, so this takes i <= j. A quotient is accurate if it
    divides by the widest gap of its three points. That is known from where k lies, and for each of
    its three places the sum is a few matrix products. Nothing has n^3 entries.
    """
    D, c = first(f, x), (f.derivative(x, 2) / 6).unsqueeze(-1)
    gaps = (x.unsqueeze(-2) - x.unsqueeze(-1)).abs()
    are_close = gaps <= _CLOSE * f.length(x).unsqueeze(-1)
    are_close = are_close | are_close.mT
    over_gap = torch.where(are_close, 0, 1 / torch.where(are_close, 1, gaps))
    left, right = torch.stack([E, H]), torch.stack([H, E])

    def where_close(X: Tensor, Y: Tensor) -> Tensor:
        """With the mean of f'' / 2 at the three points."""
        product: Tensor = (c + c.mT) * times(X, Y) + times(X, c * Y)
        return product

    X, Y = left.tril(-1), over_gap * right  # k < i, and the widest gap is from k to j
    sums = D * times(X, Y) - times(D * X, Y) + where_close(X, are_close * right)
    X, Y = over_gap * left, right.tril(-1)  # j < k: from i to k
    sums = sums + times(X, D * Y) - D * times(X, Y) + where_close(are_close * left, Y)
    X, Y = left.triu(), right.triu()  # between them: from i to j
    sums = sums + over_gap * (times(X, D * Y) - times(D * X, Y)) + are_close * where_close(X, Y)
    upper: Tensor = sums.sum(0)
    return upper.triu() + upper.triu(1).mH
