"""Sweeps each structured family's parameter and sizes for the worst share of the "full" bound.

Usage: python tools/search.py [--call NAME ...] [--order N ...] [--jobs J]
"""

import argparse
import itertools
import os
import sys
from collections.abc import Iterator, Sequence

import torch

from batchfact._verify import trials
from batchfact._verify.registry import CONTRACTS

# The largest of each kind of team, since sums are longest there, and then some blocked ones.
ORDERS = (6, 8, 32, 64, 128, 200, 513, 1024)


def cases(calls: Sequence[str], orders: Sequence[int]) -> Iterator[str]:
    for call, dtype, n in itertools.product(calls, ("float32", "float64"), orders):
        for name, sweep in CONTRACTS[call].families.sweeps.items():
            for value in sweep.searched:
                yield trials.name_of(call, dtype, "full", f"{name}@{value:g}", n, n)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--call", nargs="+", choices=CONTRACTS, default=list(CONTRACTS))
    parser.add_argument("--order", nargs="+", type=int, default=ORDERS)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    names = list(cases(options.call, options.order))
    device = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")

    worst: dict[tuple[str, str], tuple[float, str]] = {}
    failures = 0
    for name, outcome in zip(names, trials.run(names, device, 0, options.jobs), strict=True):
        call, _, _, family, _ = name.split("/")
        key = (call, family.partition("@")[0])
        worst[key] = max(worst.get(key, (0, "")), (outcome.share, name))
        if outcome.failure:
            failures += 1
            print(f"FAILED {name}: {outcome.failure}", flush=True)
    print(*(f"{share:6.0%} {name}" for share, name in worst.values()), sep="\n")
    print(f"{failures} of {len(names)} cases failed.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
