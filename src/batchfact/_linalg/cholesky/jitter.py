"""What a matrix that fails gets on its diagonal."""

import itertools
import operator

from torch import Tensor

MOST_TRIES = 30

# The factor, `info`, and each matrix's jitter.
Results = tuple[Tensor, Tensor, Tensor]


def amounts(first: float, retries: int) -> tuple[float, ...]:
    """The jitter of each retry, rounded as `on_chip/jittered.cuh` rounds it."""
    return tuple(itertools.accumulate([first, *[10.0] * retries], operator.mul))[:retries]
