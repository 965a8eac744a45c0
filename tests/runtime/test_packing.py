"""Arguments are packed by name. The emulator compiles each kernel with `agreement`'s assertions."""

import struct
from dataclasses import replace
from typing import Annotated

import emulator
import pytest
import torch

from batchfact._linalg.cholesky.blocked import problem as cholesky
from batchfact._runtime import packing, program, workspace
from batchfact._runtime.kernel import Kernel
from batchfact._runtime.packing import Address, Struct
from batchfact._runtime.workspace import Workspace


class Inner(Struct):
    memory: Address = 0
    pair: tuple[int, int]


class Outer(Struct):
    inner: Inner
    flag: bool
    factor: float


def test_words_are_packed_in_the_order_of_their_declaration():
    packed = Outer(factor=0.5, flag=True, inner=Inner(pair=(-2, 3)))
    assert bytes(packed) == struct.pack("4qd", 0, -2, 3, 1, 0.5)
    pack, rest = packing.split(packed, "inner.memory")
    assert pack(7) + rest == bytes(replace(packed, inner=Inner(memory=7, pair=(-2, 3))))
    with pytest.raises(TypeError, match="begins with"):
        packing.split(packed, "flag")


def changed(kind, change):
    fields = change(dict(kind.__annotations__))
    return type(kind.__name__, (Struct,), {"__annotations__": fields})


def swapped(fields):
    *rest, one, other = fields.items()
    return dict([*rest, other, one])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (swapped, "jitter of PackedProblem"),
        (lambda x: x | {"jitter": int}, "jitter of PackedProblem"),
        (lambda x: dict(list(x.items())[:-1]), "size of PackedProblem"),
        (lambda x: x | {"table": Annotated[int, changed(cholesky.Table, swapped)]}, "operands of"),
    ],
)
def test_python_and_cpp_must_agree(change, words):
    header, c_type = "_linalg/cholesky/blocked/equilibrate.cuh", "Equilibrate<HalfOperand<2>, 64>"
    with pytest.raises(AssertionError, match=f"static assertion failed: {words}"):
        emulator._library(
            Kernel("wrong", header, c_type, changed(cholesky.PackedProblem, change), 64)
        )


@pytest.mark.parametrize("slots", [3, 32, 70])
def test_a_table_has_the_size_that_its_program_needs(slots, device):
    table = torch.zeros(program.table_size(slots), dtype=torch.int64, device=device)
    fill = workspace.backend.of(device).launcher(program.fill_table(slots))
    fill(1, program.table_arguments(table.data_ptr(), range(1, slots + 1)))
    assert table[:slots].tolist() == list(range(1, slots + 1))


def test_a_slot_that_the_table_lacks_is_refused(device):
    with pytest.raises(TypeError, match=r"no slots.*outputs"):
        workspace.bind([], cholesky.Table, Workspace(), device)(outputs=8)
