"""The operators of torch that `accelerate` replaces, each with torch's own arguments."""

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from batchfact._linalg.cholesky import driver as cholesky
from batchfact._linalg.cholesky.operation import CHOLESKY
from batchfact._linalg.eigh.operation import EIGH
from batchfact._linalg.least_squares.operation import LEAST_SQUARES
from batchfact._linalg.lu import driver as lu
from batchfact._linalg.lu import operation as of_lu
from batchfact._linalg.operation import Operation, Outline, Shape
from batchfact._linalg.qr.job import at_precision
from batchfact._linalg.qr.operation import HOUSEHOLDER_PRODUCT, QR
from batchfact._linalg.svd.operation import SVD
from batchfact._linalg.triangular import driver as triangular
from batchfact._linalg.triangular.operation import TRIANGULAR_INVERSE, TRIANGULAR_SOLVE
from batchfact._runtime import torch_private
from batchfact._runtime.route import Route, to_torch
from batchfact._torch import arguments, failures, least_squares, systems, with_factor
from batchfact._torch.autograd import blas

# Takes the operator's positional arguments.
Run = Callable[..., Any]
# The public name, the route, and how to prepare any call with such arguments, given whether the
# precision is "fast". It holds no tensors, and making one raises for wrong arguments.
Offer = tuple[str, Route, Callable[[bool], Run]]
Override = Callable[..., Offer]

OF_OPERATOR: dict[str, Override] = {}  # by name in `torch.ops.aten`
OVERRIDDEN: set[Operation] = set()
# Those that offers have.
NAMES = (
    *("cholesky", "cholesky_inverse", "cholesky_solve", "solve_triangular"),
    *("qr", "geqrf", "householder_product", "eigh", "eigvalsh", "svd", "svdvals", "lstsq"),
    *("lu_factor", "lu_solve", "solve", "inv", "det", "slogdet"),
)


def _overrides(name: str, operation: Operation) -> Callable[[Override], Override]:
    OVERRIDDEN.add(operation)
    return lambda override: OF_OPERATOR.setdefault(name, override)


def _at_any_precision(function: Run) -> Callable[[bool], Run]:
    """For what is made of operators that have derivatives. A driver needs no such care."""

    def run(*args: Any) -> Any:
        # torch differentiates above this kernel, in both modes.
        with torch.no_grad(), torch_private.forward_mode(False):
            return function(*args)

    return lambda _: run


def _route(operation: Operation, A: Tensor, *options: Any) -> Route:
    arguments.check_shape(operation.name, A, "full", square=operation.shapes[0] is Shape.SQUARE)
    if A.dtype.itemsize == 2:
        return to_torch(f"torch refuses {A.dtype}")
    return operation.route(Outline(A.shape, A.dtype, A.device), *options)


def _solve_route(A: Tensor, B: Tensor, left: bool = True) -> Route:
    system = arguments.checked_system("solve_triangular", A, B, left)
    if A.dtype != B.dtype:
        return to_torch("the dtypes differ")
    outlines = (Outline(x.shape, B.dtype, B.device) for x in system)
    return TRIANGULAR_SOLVE.route(*outlines, False, left, False)


@_overrides("linalg_cholesky_ex", CHOLESKY)
def _cholesky(A: Tensor, upper: bool = False, check_errors: bool = False) -> Offer:
    route = _route(CHOLESKY, A, upper, False)
    kind = (A.shape, A.stride(), A.dtype, A.device)

    def prepare(fast: bool) -> Run:
        return checking("cholesky_ex", check_errors, cholesky.prepare(*kind, upper, fast))

    return "cholesky", route, prepare


def _by_qr(name: str, A: Tensor, job: Any) -> Offer:
    route = _route(QR, A, job)

    def prepare(fast: bool) -> Run:
        request = at_precision(job, "fast" if fast else "full")
        return lambda A, *_: QR.compute(A, request)

    return name, route, prepare


@_overrides("linalg_qr", QR)
def _qr(A: Tensor, mode: Any = "reduced") -> Offer:
    arguments.check_mode(mode)
    return _by_qr("qr", A, mode)


@_overrides("geqrf", QR)
def _geqrf(A: Tensor) -> Offer:
    return _by_qr("geqrf", A, "geqrf")


@_overrides("linalg_householder_product", HOUSEHOLDER_PRODUCT)
def _householder_product(H: Tensor, tau: Tensor) -> Offer:
    arguments.checked_reflectors(H, tau, "full")
    route = _route(HOUSEHOLDER_PRODUCT, H, Outline(tau.shape, tau.dtype, tau.device))
    route = route if H.dtype == tau.dtype else to_torch("the dtypes differ")
    return "householder_product", route, lambda _: HOUSEHOLDER_PRODUCT.compute


@_overrides(torch_private.ATEN_EIGH, EIGH)
def _eigh(A: Tensor, UPLO: str = "L", compute_v: bool = True) -> Offer:
    name = "eigh" if compute_v else "eigvalsh"
    upper = arguments.names_upper(name, UPLO)

    def run(A: Tensor, *_: Any) -> Any:
        w, V, info = EIGH.compute(A, upper, compute_v)
        failures.check(name, info)
        return w, V

    return name, _route(EIGH, A, upper, compute_v), lambda _: run


@_overrides("linalg_solve_triangular", TRIANGULAR_SOLVE)
def _solve_triangular(
    A: Tensor, B: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Offer:
    name, route, options = (
        "solve_triangular",
        _solve_route(A, B, left),
        (upper, left, unitriangular),
    )
    if A.shape[:-2] == B.shape[:-2]:
        kind = (B.shape, (A.stride(), B.stride()), B.dtype, B.device)
        return name, route, lambda _: triangular.prepare(*kind, options)

    def run(A: Tensor, B: Tensor) -> Tensor:
        return blas.solve(*arguments.checked_system(name, A, B, left), *options)

    return name, route, _at_any_precision(run)


@_overrides("cholesky_solve", TRIANGULAR_SOLVE)
def _cholesky_solve(B: Tensor, L: Tensor, upper: bool = False) -> Offer:
    def run(B: Tensor, L: Tensor, *_: Any) -> Tensor:
        system = arguments.checked_system("cholesky_solve", L, B, left=True)
        return with_factor.cholesky_solve(*system, upper)

    return "cholesky_solve", _solve_route(L, B), _at_any_precision(run)


@_overrides("cholesky_inverse", TRIANGULAR_INVERSE)
def _cholesky_inverse(L: Tensor, upper: bool = False) -> Offer:
    run = _at_any_precision(lambda L, *_: with_factor.cholesky_inverse(L, upper))
    return "cholesky_inverse", _solve_route(L, L), run


@_overrides(torch_private.ATEN_SVD, SVD)
def _svd(
    A: Tensor, full_matrices: bool = False, compute_uv: bool = True, driver: str | None = None
) -> Offer:
    job: Any = "values" if not compute_uv else "complete" if full_matrices else "reduced"
    route = to_torch(f"it names the driver {driver}") if driver else _route(SVD, A, job)

    def run(A: Tensor, *_: Any) -> Any:
        # On a GPU torch does not refuse NaN, so `info` is not looked at, and nothing waits.
        U, S, Vh, _info = SVD.compute(A, job)
        return (U, S, Vh) if U.dtype == A.dtype else (A.new_empty(0), S, A.new_empty(0))

    return "svd" if compute_uv else "svdvals", route, lambda _: run


@_overrides("linalg_lstsq", LEAST_SQUARES)
def _lstsq(A: Tensor, b: Tensor, rcond: float | None = None, driver: str | None = None) -> Offer:
    system = arguments.checked_least_squares(A, b)[:2]
    if least_squares.checked_driver("gels" if driver is None and A.is_cuda else driver) != "gels":
        route = to_torch("on a GPU, torch has only the driver gels")
    elif A.dtype != b.dtype:
        route = to_torch("the dtypes differ")
    elif A.shape[:-2] != system[0].shape[:-2]:
        route = to_torch("the matrices are broadcast")
    else:
        route = _route(LEAST_SQUARES, A, Outline(system[1].shape, b.dtype, b.device), 0.0, True)
    return "lstsq", route, _at_any_precision(lambda A, b, *_: least_squares.solve(A, b, 0, "gels"))


def checking(name: str, check_errors: bool, run: Run) -> Run:
    def checked(*args: Any) -> Any:
        results = run(*args)
        failures.check(name, results[-1])
        return results

    return checked if check_errors else run


def _is_real_and_row_major(A: Tensor) -> bool:
    return A.is_contiguous() and not A.is_complex()


@functools.cache
def _factors_the_transpose(name: str, tensors: int) -> bool:
    """Whether torch's derivative of the operator expects that of a real, row-major matrix.

    Releases differ, so this asks the operator, which passes the call on while ours is prepared.
    """
    A = torch.tensor([[4.0, 2], [1, 1]], dtype=torch.float32, device="cpu")
    results = getattr(torch.ops.aten, name)(*[A] * tensors)
    return float([x for x in results if x.ndim == 2][-1][0, 1]) == 1


@_overrides("linalg_lu_factor_ex", of_lu.LU_FACTOR)
def _lu_factor(A: Tensor, pivot: bool = True, check_errors: bool = False) -> Offer:
    route = _route(of_lu.LU_FACTOR, A) if pivot else to_torch("it asks for no pivoting")
    return "lu_factor", route, lambda _: checking("lu_factor_ex", check_errors, lu.factor)


@_overrides("linalg_inv_ex", of_lu.INVERSE)
def _inv(A: Tensor, check_errors: bool = False) -> Offer:
    route = _route(of_lu.INVERSE, A)
    return "inv", route, lambda _: checking("inv_ex", check_errors, lu.invert)


def _outline_of_sides(B: Tensor, left: bool) -> Outline:
    return Outline((B if left else B.mT).shape, B.dtype, B.device)


@_overrides("linalg_lu_solve", of_lu.LU_SOLVE)
def _lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, left: bool = True, adjoint: bool = False
) -> Offer:
    whole = systems.checked_factors(LU, pivots, B, left)[1]
    route = _route(of_lu.LU_SOLVE, LU, None, _outline_of_sides(whole, left), adjoint)
    route = route if LU.dtype == B.dtype else to_torch("the dtypes differ")
    shape = whole.shape
    if left and LU.shape[:-2] == B.shape[:-2]:
        run = functools.partial(lu.solve_factored, adjoint=adjoint)
        return "lu_solve", route, lambda _: run

    def in_general(LU: Tensor, pivots: Tensor, B: Tensor) -> Tensor:
        return systems.solve_factored(LU, pivots, B.expand(shape), left, adjoint)

    return "lu_solve", route, _at_any_precision(in_general)


def solving(A: Tensor, B: Tensor, left: bool, keep: bool) -> Offer:
    """For X, the factors that torch's derivative expects if they are kept, and `info`.

    If they are not, an `alarm.Bell` may take the place of `info`.
    """
    _, whole, is_vector = systems.checked("solve", A, B, left)
    route = _route(of_lu.GENERAL_SOLVE, A, _outline_of_sides(whole, left), keep)
    route = route if A.dtype == B.dtype else to_torch("the dtypes differ")
    shape, is_row_major = whole.shape, _is_real_and_row_major(A)
    is_direct = left and A.shape[:-2] == shape[:-2] and B.shape == shape
    # The fields of LU's `Job`, between `task` and `rings`.
    kind = (A.shape, A.stride(), A.dtype, A.device, keep, shape[-1], B.stride(), (), False)

    def run(transposes: bool, A: Tensor, B: Tensor) -> Any:
        B = (B.unsqueeze(-1) if is_vector else B).expand(shape)
        if transposes:
            LU, pivots, info = lu.factor(A.mT)
            X = systems.solve_factored(LU, pivots, B, left, True)
        else:
            X, LU, pivots, info = systems.solve(A, B, left, keep)
        if is_vector:  # compiled code counts on torch's strides, which are those of a matrix
            X = X.squeeze(-1) if X.ndim == 2 else X.squeeze(-1).mT.contiguous().mT
        return X, LU, pivots, info

    def prepare(fast: bool) -> Run:
        transposes = keep and is_row_major and _factors_the_transpose(torch_private.ATEN_SOLVE, 2)
        if is_direct and not transposes:
            return lu.prepare("solve", *kind, not keep)
        return _at_any_precision(functools.partial(run, transposes))(fast)

    return "solve", route, prepare


@_overrides(torch_private.ATEN_SOLVE, of_lu.GENERAL_SOLVE)
def _solve(A: Tensor, B: Tensor, left: bool = True, check_errors: bool = False) -> Offer:
    name, route, prepare = solving(A, B, left, keep=True)
    return name, route, lambda fast: checking("solve_ex", check_errors, prepare(fast))


def _by_determinant(name: str, operation: Operation, A: Tensor, places: Sequence[int]) -> Offer:
    """Of the driver's results, torch's operator has those at these places."""
    route, is_row_major, chosen = (
        _route(operation, A),
        _is_real_and_row_major(A),
        itemgetter(*places),
    )

    def prepare(fast: bool) -> Run:
        if is_row_major and _factors_the_transpose(name, 1):
            return lambda A: chosen(lu.determinant(A.detach().mT, True))
        return lambda A: chosen(lu.determinant(A, True))

    return operation.name, route, prepare


@_overrides(torch_private.ATEN_DET, of_lu.DETERMINANT)
def _det(A: Tensor) -> Offer:
    return _by_determinant(torch_private.ATEN_DET, of_lu.DETERMINANT, A, (0, 3, 4))


@_overrides(torch_private.ATEN_SLOGDET, of_lu.LOG_DETERMINANT)
def _slogdet(A: Tensor) -> Offer:
    return _by_determinant(torch_private.ATEN_SLOGDET, of_lu.LOG_DETERMINANT, A, (1, 2, 3, 4))
