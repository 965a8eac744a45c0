"""The factorizations in the form of a GPU MODE contest entry's `custom_kernel`.

They run at `precision="fast"` and raise nothing about the data. A Cholesky factor that failed has
a diagonal entry that is not positive and finite, and eigenpairs that failed are NaN.
"""

import torch

from batchfact._api.calls import public
from batchfact._api.cholesky import cholesky_ex
from batchfact._api.eigh import eigh_ex
from batchfact._api.qr import geqrf

__all__ = ["cholesky", "eigh", "qr"]


@public("leaderboard.cholesky")
def cholesky(data: torch.Tensor) -> torch.Tensor:
    """The entry for Cholesky.

    Args:
        data: Positive definite matrices of shape `(batch, n, n)`.

    Returns:
        The lower factor L.

    >>> batchfact.leaderboard.cholesky(torch.tensor([[[4.0]]])).tolist()
    [[[2.0]]]
    """
    return cholesky_ex(data, precision="fast").L


@public("leaderboard.qr")
def qr(data: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The entry for QR.

    Args:
        data: Matrices of shape `(batch, n, n)`.

    Returns:
        `(H, tau)`, as `torch.geqrf` returns them.

    >>> [x.tolist() for x in batchfact.leaderboard.qr(torch.tensor([[[4.0]]]))]
    [[[[4.0]]], [[0.0]]]
    """
    H, tau = geqrf(data, precision="fast")
    return H, tau


@public("leaderboard.eigh")
def eigh(data: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The entry for eigh.

    Args:
        data: Symmetric matrices of shape `(batch, n, n)`.

    Returns:
        `(vectors, values)`, in that order.

    >>> [x.tolist() for x in batchfact.leaderboard.eigh(torch.tensor([[[4.0]]]))]
    [[[[1.0]]], [[4.0]]]
    """
    values, vectors, _ = eigh_ex(data, precision="fast")
    return vectors, values
