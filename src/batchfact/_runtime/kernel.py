"""Describes a kernel: which C++ type to instantiate, and how its blocks are shaped."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from batchfact._runtime.packing import Struct

INCLUDE_ROOT = Path(__file__).resolve().parent.parent

# Takes the number of blocks and the bytes of the kernel's Arguments struct.
Launcher = Callable[[int, bytes], None]


@dataclass(frozen=True)
class Team:
    """The grid of threads that works on one matrix; see `_device/team.cuh`."""

    rows: int
    cols: int
    least_block: int = 32

    @property
    def size(self) -> int:
        return self.rows * self.cols

    @property
    def block(self) -> int:
        return max(self.size, self.least_block)

    @property
    def per_block(self) -> int:
        return self.block // self.size

    @property
    def c_type(self) -> str:
        return f"Team<{self.rows}, {self.cols}, {self.block}>"

    @property
    def name(self) -> str:
        return "thread" if self.size == 1 else "warp" if self.size <= 32 else "block"

    def __str__(self) -> str:
        return "one thread" if self.size == 1 else f"{self.size} threads"


def resident_blocks(team: Team, tile_bytes: int) -> int:
    """Holds a thread to 128 registers if its tile leaves room: more teams then hide latency."""
    return max(1, 512 // team.block) if tile_bytes <= 288 else 1


def lone_thread(matrix_bytes: int) -> Team:
    """One thread a matrix, in blocks small enough for a batch of them to fit in shared memory."""
    return Team(1, 1, 128 if matrix_bytes <= 128 else 32)


@dataclass(frozen=True)
class Kernel:
    """A C++ type with an `Arguments` struct and a static `run` that takes it."""

    name: str
    header: str
    c_type: str
    arguments: type[Struct]
    threads: int
    dynamic_shared_bytes: int = 0
    # The compiler holds registers down until this many blocks fit in a multiprocessor.
    resident_blocks: int = 1
    # More than one shortens a long compile that has a large function which is not inlined.
    compiler_threads: int = 1
    _: KW_ONLY
    is_slow_to_compile: bool = False  # it takes about a second or more, and so starts first

    @property
    def source(self) -> str:
        return (
            f'#include "{self.header}"\n'
            f"using Kernel = {self.c_type};\n"
            'extern "C" __global__ void\n'
            f"__launch_bounds__({self.threads}, {self.resident_blocks})\n"
            f"{self.name}(const __grid_constant__ Kernel::Arguments args)\n"
            "{ Kernel::run(args); }\n"
        )
