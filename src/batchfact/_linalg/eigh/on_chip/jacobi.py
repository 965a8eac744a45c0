"""Describes `jacobi.cuh`."""

import torch

from batchfact._linalg.eigh.on_chip.problem import Arguments
from batchfact._runtime.kernel import Kernel, lone_thread
from batchfact._runtime.route import Route
from batchfact._runtime.scalar import SCALARS


def route(n: int, dtype: torch.dtype, vectors: bool) -> Route:
    team = lone_thread(n * n * dtype.itemsize)
    c_type = f"EighJacobi<{SCALARS[dtype].c_type}, {n}, {str(vectors).lower()}, {team.c_type}>"
    kernel = Kernel(
        "batchfact_eigh_jacobi", "_linalg/eigh/on_chip/jacobi.cuh", c_type, Arguments, team.block
    )
    reason = f"at order {n}, Jacobi in the registers of one thread is fastest"
    return Route(team.name, reason, kernel, team.per_block)
