"""The SVD of a tall matrix from that of its triangle R, and the rest of a complete U."""

from torch import Tensor

from batchfact._blas.product import multiply
from batchfact._linalg.qr import driver as qr
from batchfact._linalg.svd.job import Decomposer, Decomposition

# Q, with QR's own workspace and then with R and its factors.
WORKSPACE_OVER_INPUT = 4


def decompose(A: Tensor, vectors: bool, of_triangle: Decomposer) -> Decomposition:
    """`of_triangle` takes column-major matrices."""
    Q, R = qr.factor(A, "reduced" if vectors else "r")
    small_u, S, Vh, info = results = of_triangle(R.mT.contiguous().mT)
    return (multiply(small_u.mT, Q.mT).mT, S, Vh, info) if vectors else results


def completed(U: Tensor) -> Tensor:
    """A square orthogonal matrix that begins with these orthonormal columns."""
    Q, _ = qr.factor(U, "complete")
    Q[..., : U.shape[-1]] = U
    return Q
