"""The operators of torch that `accelerate` replaces, each with torch's own arguments."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from batchfact import _arguments, _failures, _linalg, _solves
from batchfact._blas import solve
from batchfact._cholesky import driver as cholesky
from batchfact._explain import route_of
from batchfact._runtime.layout import MAX_LEVELS
from batchfact._runtime.route import Route, to_torch

# Takes the operator's positional arguments.
Run = Callable[..., Any]
# The public name, the route, and how to prepare any call with such arguments, given whether the
# precision is "fast". It holds no tensors, and making one raises for wrong arguments.
Offer = tuple[str, Route, Callable[[bool], Run]]
Takeover = Callable[..., Offer]


def _public(function: Callable[..., Any], **options: Any) -> Callable[[bool], Run]:
    """One of our calls whose result does not depend on the precision."""

    def run(*args: Any) -> Any:
        # torch differentiates above this kernel, in both modes.
        with torch.no_grad(), forward_ad._set_fwd_grad_enabled(False):
            results = function(*args, **options)
        return results if isinstance(results, Tensor) else tuple(results)

    return lambda _: run


def _route(call: str, A: Tensor, mode: Any = "reduced") -> Route:
    return route_of(call, A, mode) if A.dtype.itemsize > 2 else to_torch(f"torch refuses {A.dtype}")


def _solve_route(A: Tensor, B: Tensor, left: bool = True) -> Route:
    shape = _arguments.checked_system("solve_triangular", A, B, left)[1].shape
    if A.dtype != B.dtype:
        return to_torch("the dtypes differ")
    return solve.route(shape, left, B.dtype, B.device)


def _cholesky(A: Tensor, upper: bool = False, check_errors: bool = False) -> Offer:
    route = _route("cholesky", A)
    # A single short launch gains on torch only if the host does little else.
    if route.kernel and not check_errors:
        kind = (A.shape, A.stride(), A.dtype, A.device)
        return "cholesky", route, functools.partial(cholesky.prepare, *kind, upper)

    def run(fast: bool, A: Tensor) -> Any:
        _, info = results = cholesky.factor(A.detach(), upper, fast)
        if check_errors:
            _failures.check("cholesky_ex", info)
        return results

    return "cholesky", route, lambda fast: functools.partial(run, fast)


def _qr(A: Tensor, mode: Any = "reduced") -> Offer:
    return "qr", _route("qr", A, mode), _public(_linalg.qr)


def _geqrf(A: Tensor) -> Offer:
    return "geqrf", _route("geqrf", A), _public(_linalg.geqrf)


def _householder_product(H: Tensor, tau: Tensor) -> Offer:
    name = "householder_product"
    _arguments.checked_reflectors(H, tau, "full")
    route = _route(name, H) if H.dtype == tau.dtype else to_torch("the dtypes differ")
    return name, route, _public(_linalg.householder_product)


def _eigh(A: Tensor, UPLO: str = "L", compute_v: bool = True) -> Offer:
    name = "eigh" if compute_v else "eigvalsh"
    _arguments.names_upper(name, UPLO)

    def both(A: Tensor, *_: Any) -> Any:
        return _linalg.eigh(A, UPLO) if compute_v else (_linalg.eigvalsh(A, UPLO), A.new_empty(0))

    return name, _route(name, A), _public(both)


def _solve_triangular(
    A: Tensor, B: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Offer:
    route = _solve_route(A, B, left)
    if route.name == "substitution" and A.shape[:-2] == B.shape[:-2] and B.ndim <= MAX_LEVELS + 2:
        kind = (B.shape, (A.stride(), B.stride()), B.dtype, B.device)
        return (
            "solve_triangular",
            route,
            lambda _: solve.prepare(*kind, (upper, left, unitriangular)),
        )
    options = {"upper": upper, "left": left, "unitriangular": unitriangular}
    return "solve_triangular", route, _public(_solves.solve_triangular, **options)


def _cholesky_solve(B: Tensor, L: Tensor, upper: bool = False) -> Offer:
    return "cholesky_solve", _solve_route(L, B), _public(_solves.cholesky_solve)


def _cholesky_inverse(L: Tensor, upper: bool = False) -> Offer:
    return "cholesky_inverse", _solve_route(L, L), _public(_solves.cholesky_inverse)


OF_OPERATOR: dict[str, Takeover] = {
    "linalg_cholesky_ex": _cholesky,
    "linalg_qr": _qr,
    "geqrf": _geqrf,
    "linalg_householder_product": _householder_product,
    "_linalg_eigh": _eigh,
    "linalg_solve_triangular": _solve_triangular,
    "cholesky_solve": _cholesky_solve,
    "cholesky_inverse": _cholesky_inverse,
}
