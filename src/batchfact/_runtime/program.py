"""A fixed sequence of launches that finds each call's tensors through a table of addresses."""

import functools
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import GenericAlias

from batchfact._runtime.kernel import Kernel
from batchfact._runtime.layout import round_up
from batchfact._runtime.packing import Address, Struct

# Tables come in multiples of this many slots, so that most programs share one kernel to fill them.
_SLOTS_A_SIZE = 32

# Takes the addresses that fill the table.
Runner = Callable[[Sequence[int]], None]


@dataclass(frozen=True)
class Step:
    """One launch. Its `arguments` begin with the table's address, which the launch fills in.

    Steps may always run one after another, in order. A step `aside` may also overlap the later
    steps that are not, up to the next one that `joins`.
    """

    kernel: Kernel
    blocks: int
    threads: int
    arguments: Struct
    cluster: int = 1
    cooperative: bool = False  # all the blocks are resident at once, or the launch fails
    shared_bytes: int = 0
    scratch_bytes: int = 0  # of the one scratch buffer that all steps share
    aside: bool = False
    joins: bool = False
    keeps_pace: bool = False  # though it is aside, it is as urgent as the others

    def __post_init__(self) -> None:
        assert type(self.arguments) is self.kernel.arguments


def table_size(slots: int) -> int:
    return round_up(slots, _SLOTS_A_SIZE)


@functools.cache
def _fill_table(size: int) -> Kernel:
    fields = {"table": Address, "addresses": GenericAlias(tuple, (int,) * size)}
    arguments = type("FillTable", (Struct,), {"__annotations__": fields})
    name, c_type = "batchfact_fill_table", f"FillTable<{size}>"
    return Kernel(name, "_runtime/table.cuh", c_type, arguments, threads=size)


def fill_table(slots: int) -> Kernel:
    """The kernel whose one block writes that many addresses to a table."""
    return _fill_table(table_size(slots))


def table_arguments(table: int, addresses: Sequence[int]) -> bytes:
    spare = table_size(len(addresses)) - len(addresses)
    return struct.pack(f"{1 + len(addresses)}q{8 * spare}x", table, *addresses)
