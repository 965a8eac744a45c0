"""What a planner needs to know about a GPU."""

from collections.abc import Collection
from dataclasses import dataclass, replace

Capability = tuple[int, int]

OLDEST_CAPABILITY = (8, 0)
# These share no machine code with other architectures.
_TEGRA = {(8, 7), (8, 8), (10, 1), (11, 0)}
PORTABLE_CLUSTER = 8  # the size that every whole card with clusters can run


def name_of(capability: Capability) -> str:
    return "sm_{}{}".format(*capability)


@dataclass(frozen=True)
class Card:
    name: str
    capability: Capability  # that kernels are planned and compiled for
    multiprocessors: int
    shared_bytes: int  # the most that one block can have
    memory_bytes: int
    cluster_limit: int = PORTABLE_CLUSTER
    takes_ptx: bool = False  # its driver finishes the compiling, for an architecture after that
    refusal: str = ""  # why no kernel can be made for it

    def __hash__(self) -> int:
        return self.multiprocessors  # calls look up their plan by it, and there are only a few

    @property
    def architecture(self) -> str:
        name = name_of(self.capability)
        if self.takes_ptx:
            return name.replace("sm", "compute")
        return "sm_90a" if name == "sm_90" else name

    @property
    def has_warpgroups(self) -> bool:
        return self.architecture == "sm_90a"

    @property
    def largest_cluster(self) -> int:
        return self.cluster_limit if self.capability >= (9, 0) else 1

    @property
    def has_fast_float64(self) -> bool:
        """The others have about a sixty-fourth of their float32 rate."""
        return self.capability in ((8, 0), (9, 0), (10, 0))

    def as_nearest_of(self, known: Collection[Capability]) -> "Card":
        """For a compiler of only these. Machine code runs on later cards of one major version."""
        if self.capability in known:
            return self
        usable = [x for x in {*known} - _TEGRA if OLDEST_CAPABILITY <= x < self.capability]
        if not usable:
            refusal = f"this NVRTC knows no architecture that runs on {name_of(self.capability)}"
            return replace(self, refusal=refusal)
        nearest = max(usable)
        takes_ptx = nearest[0] != self.capability[0] or self.capability in _TEGRA
        return replace(self, capability=nearest, takes_ptx=takes_ptx)


# One of each architecture, for planning where there is no GPU.
KNOWN_CARDS = {
    "sm_80": Card("A100", (8, 0), 108, 163 << 10, 40 << 30),
    "sm_86": Card("RTX 3090", (8, 6), 82, 99 << 10, 24 << 30),
    "sm_89": Card("RTX 4090", (8, 9), 128, 99 << 10, 24 << 30),
    "sm_90": Card("H100", (9, 0), 132, 227 << 10, 80 << 30),
    "sm_100": Card("B200", (10, 0), 148, 227 << 10, 180 << 30),
    "sm_120": Card("RTX 5090", (12, 0), 170, 99 << 10, 32 << 30),
}
# Others have the shared memory of the latest one above that is not after them, but for these.
_RELATIVES = {"sm_87": "sm_80"}


def typical_card(capability: Capability) -> Card:
    earlier = [card for card in KNOWN_CARDS.values() if card.capability <= capability]
    relative = _RELATIVES.get(name_of(capability))
    return replace(KNOWN_CARDS[relative] if relative else earlier[-1], capability=capability)
