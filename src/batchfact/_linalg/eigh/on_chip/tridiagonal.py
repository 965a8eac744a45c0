"""Describes `tridiagonal.cuh`."""

import torch

from batchfact._linalg.eigh.on_chip.problem import Arguments
from batchfact._runtime.kernel import Kernel, Team, resident_blocks
from batchfact._runtime.route import Route
from batchfact._runtime.scalar import SCALARS

# A bound on the kernel's vectors and scalars, in entries for each row of each matrix.
_STATIC_ENTRIES_A_ROW = 24


def eigenvector_bytes(bucket: int, dtype: torch.dtype) -> int:
    """The size of `DivideAndConquer::Vectors`."""
    chunk = 16 if bucket > 16 else 8
    return bucket * (-(-bucket // chunk) * chunk * dtype.itemsize + 16)


def shared_bytes(bucket: int, dtype: torch.dtype, vectors: bool, team: Team) -> int:
    """A bound on all the shared memory of a block."""
    static = _STATIC_ENTRIES_A_ROW * bucket * dtype.itemsize
    return team.per_block * (static + vectors * eigenvector_bytes(bucket, dtype))


def route(bucket: int, dtype: torch.dtype, vectors: bool, team: Team) -> Route:
    c_type = (
        f"EighTridiagonal<{SCALARS[dtype].c_type}, {bucket}, {str(vectors).lower()}, {team.c_type}>"
    )
    dynamic = vectors * team.per_block * eigenvector_bytes(bucket, dtype)
    resident = resident_blocks(team, bucket * bucket * dtype.itemsize // team.size)
    kernel = Kernel(
        "batchfact_eigh",
        "_linalg/eigh/on_chip/tridiagonal.cuh",
        c_type,
        Arguments,
        team.block,
        dynamic,
        resident,
    )
    reason = f"{team} reduce and solve a matrix of order up to {bucket} on chip"
    return Route(team.name, reason, kernel, team.per_block)
