"""The cases of `batchfact check`: every family on each side of every change of kernel."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import torch

import batchfact
from batchfact._api import kernels
from batchfact._runtime.card import Card
from batchfact._torch.arguments import Precision
from batchfact._verify.families import parse_shape
from batchfact._verify.registry import CONTRACTS, HARD_INPUTS

_SETTINGS: tuple[tuple[str, Precision], ...] = (
    ("float32", "full"),
    ("float32", "fast"),
    ("float64", "full"),
)
# Above this order, plans change their kernels only at or just after a multiple of 8.
_LARGEST_ANY_ORDER = 16
_RECTANGLES = (
    (5, 3),
    (3, 5),
    (17, 2),
    (40, 9),
    (9, 40),
    (512, 32),
    (513, 32),
    (70, 300),
    (1200, 70),
    (8193, 40),
)


@dataclass(frozen=True)
class Outcome:
    route: str
    error: float = 0  # in eps
    share: float = 0  # of the bound
    failure: str | None = None


@functools.cache
def _orders(call: str, dtype: torch.dtype, card: Card, largest: int) -> list[int]:
    @functools.cache
    def kernels_of(n: int) -> kernels.Kernels:
        return kernels.of_size(call, n, n, dtype, card)

    # Only aligned orders are compared. Each boundary then has an aligned side and an unaligned one.
    probes = [*range(1, _LARGEST_ANY_ORDER), *range(_LARGEST_ANY_ORDER, largest + 8, 8)]
    orders = {1, 200, 257}
    for low, high in itertools.pairwise(probes):
        if kernels_of(low) != kernels_of(high):
            is_early = high == low + 1 or kernels_of(low + 4) != kernels_of(low)
            orders |= {low, low + 1} if is_early else {high - 1, high}
    return sorted(n for n in orders if n <= largest)


def names(call: str, card: Card, largest: int) -> Iterator[str]:
    """Each is call/dtype/precision/family/BxMxN."""
    contract = CONTRACTS[call]
    for dtype, precision in _SETTINGS:
        sizes = [(n, n) for n in _orders(call, getattr(torch, dtype), card, largest)]
        sizes += [
            size
            for size in _RECTANGLES
            if contract.admits(*size) and size[0] * size[1] <= largest**2
        ]
        for (m, n), family in itertools.product(sizes, contract.families.names):
            # Odd, so that the last block has spare teams.
            batch = 35 if m * n <= 32**2 else 5 if m * n <= 128**2 else 3 if m * n <= 300**2 else 1
            yield f"{call}/{dtype}/{precision}/{family}/{batch}x{m}x{n}"


def hard_names() -> list[str]:
    return [f"hard/{name}/{precision}" for name in HARD_INPUTS for precision in ("full", "fast")]


def parse(name: str) -> list[str]:
    parts = name.split("/")
    if name in hard_names():
        return parts
    if len(parts) == 5 and parts[0] in CONTRACTS and tuple(parts[1:3]) in _SETTINGS:
        contract, (_, m, n) = CONTRACTS[parts[0]], parse_shape(parts[4])
        if contract.families.find(parts[3]) and contract.admits(m, n):
            return parts
    raise ValueError(f"there is no case {name!r}; one is qr/float32/full/dense/3x40x9")


def _of_family(name: str, device: torch.device, seed: int) -> Outcome:
    call, dtype, precision, family, shape = parse(name)
    contract = CONTRACTS[call]
    # Made on the CPU, so that a seed means the same matrices on every card.
    drawn = contract.families.generate(family, parse_shape(shape), getattr(torch, dtype), seed=seed)
    original = contract.covered(drawn)
    A = original.to(device, copy=True)
    route = f"{call} {dtype} {precision} {batchfact.explain(call, A).route}"
    if not len(A):
        return Outcome(route)

    first = contract.ours(A, precision)
    if not torch.equal(A.cpu(), original):
        return Outcome(route, failure="the input was changed")
    verdict = contract.judge(A, first, precision)
    failure = None
    if not verdict.holds:
        failure = f"the error is {verdict.share:.0%} of its bound"
    elif not all(map(torch.equal, first, contract.ours(A, precision))):
        failure = "a second call gave other bits"
    return Outcome(route, verdict.error, verdict.share, failure)


def run(name: str, device: torch.device, seed: int) -> Outcome:
    parts = parse(name)
    try:
        if parts[0] != "hard":
            return _of_family(name, device, seed)
        HARD_INPUTS[parts[1]](device, "fast" if parts[2] == "fast" else "full")
    except Exception as error:  # a failure is a result, and the other cases go on
        return Outcome(
            "raised", failure=f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
        )
    return Outcome("hard inputs")
