"""A fixed sequence of launches that finds each call's tensors through a table of addresses."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from batchfact._runtime.kernel import Kernel

TABLE_SLOTS = 16

# Takes the addresses that fill the table.
Runner = Callable[[Sequence[int]], None]


@dataclass(frozen=True)
class Step:
    """One launch. The kernel's arguments are the table's address, and then `arguments`.

    Steps may always run one after another, in order. A step `aside` may also overlap the later
    steps that are not, up to the next one that `joins`.
    """

    kernel: Kernel
    blocks: int
    threads: int
    arguments: bytes
    cluster: int = 1
    cooperative: bool = False  # all the blocks are resident at once, or the launch fails
    shared_bytes: int = 0
    scratch_bytes: int = 0  # of the one scratch buffer that all steps share
    aside: bool = False
    joins: bool = False
    keeps_pace: bool = False  # though it is aside, it is as urgent as the others


def integers(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


FILL_TABLE = Kernel("batchfact_fill_table", "_runtime/table.cuh", f"FillTable<{TABLE_SLOTS}>", 32)


def table_arguments(table: int, addresses: Sequence[int]) -> bytes:
    return integers(table, *addresses, *[0] * (TABLE_SLOTS - len(addresses)))
