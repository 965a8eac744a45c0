"""One allocation for each call, cut into the buffers that a program's table names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from batchfact._runtime import backend, call, packing
from batchfact._runtime.layout import round_up
from batchfact._runtime.program import Step

_ALIGNMENT = 256


@dataclass(frozen=True)
class Workspace:
    offsets: Mapping[str, int] = field(default_factory=dict)
    size: int = 0

    def then(self, **sizes: int) -> "Workspace":
        """With buffers of so many bytes after the others."""
        offsets, end = dict(self.offsets), self.size
        for name, size in sizes.items():
            offsets[name], end = end, end + round_up(size, _ALIGNMENT)
        return Workspace(offsets, end)

    def __or__(self, other: "Workspace") -> "Workspace":
        """For two phases, of which the second may overwrite the first."""
        return Workspace({**self.offsets, **other.offsets}, max(self.size, other.size))


def bind(
    steps: Sequence[Step], table: type[packing.Struct], workspace: Workspace, device: torch.device
) -> Callable[..., torch.Tensor]:
    """Runs the steps, given by name the addresses that are not workspace. Other slots are null.

    The function returns the workspace, which may be dropped at once: torch orders its reuse.
    """
    nulls = {word.path.rpartition(".")[2]: 0 for word in table.words}
    run, offsets = backend.of(device).runner(steps, len(nulls)), workspace.offsets.items()
    new_memory = call.array((max(1, workspace.size // 8),), torch.float64, device)

    def run_with_workspace(**addresses: int) -> torch.Tensor:
        memory = new_memory()
        base = memory.data_ptr()
        slots = nulls | {name: base + offset for name, offset in offsets} | addresses
        if len(slots) > len(nulls):
            raise TypeError(f"{table.__name__} has no slots {slots.keys() - nulls.keys()}")
        run([*slots.values()])
        return memory

    return run_with_workspace
