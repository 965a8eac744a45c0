"""Launches either kernel that takes the `EighArguments` of `problem.cuh`."""

from collections.abc import Sequence

import torch

from batchfact._linalg.eigh.solution import Solution, Solver, address_of, result_allocator
from batchfact._runtime import call
from batchfact._runtime.layout import Layout, PackedLayout
from batchfact._runtime.packing import Address, Struct
from batchfact._runtime.route import Route


class Arguments(Struct):
    matrices: Address = 0
    eigenvalues: Address = 0
    eigenvectors: Address = 0
    info: Address = 0
    wanted: Address = 0
    layout: PackedLayout


def prepare(
    route: Route,
    layout: Layout,
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
    upper: bool,
    vectors: bool,
) -> Solver:
    names = ("matrices", "eigenvalues", "eigenvectors", "info", "wanted")
    launch = call.bind(*route.launch(layout.count), device, Arguments(layout=layout.packed), *names)
    conjugates = upper and dtype.is_complex  # the transpose of A is its conjugate
    new_solution, of_input = result_allocator(shape, dtype, device, vectors), call.addresser(dtype)

    def solve(A: torch.Tensor, wanted: torch.Tensor | None) -> Solution:
        A = A.contiguous() if layout.of_copy else A
        w, V, info = solution = new_solution()
        launch(
            of_input(A) ^ conjugates,
            w.data_ptr(),
            address_of(V),
            info.data_ptr(),
            address_of(wanted),
        )
        return solution

    return solve
