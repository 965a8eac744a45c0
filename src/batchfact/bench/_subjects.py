"""The calls that the benchmark times: who does the same job, and on which shapes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

import batchfact
from batchfact.bench import _cusolver


class Shapes(NamedTuple):
    text: str
    family: str = "dense"
    dtype: torch.dtype = torch.float32


@dataclass(frozen=True)
class Subject:
    ours: Callable[..., Any]
    torch: Callable[[Tensor], Any]
    cusolver: Callable[[Tensor], Any]
    results: int  # the leading ones, which its contract judges
    suites: Mapping[str, Sequence[Shapes]]
    # From what a contest entry returns, to those results.
    of_peer: Callable[[Any], Sequence[Tensor]] | None = None
    # A call that does less, and how to say so, where torch's own is no fair measure.
    also_beside: tuple[str, str] | None = None


_SQUARES = {
    "quick": [Shapes("4096x3 256x32 32x64")],
    "small": [
        Shapes("1048576x3 16384x3 65536x6 16384x8 8192x16 4096x32 2048x48 1024x64 256x100 256x128"),
        Shapes("16384x8 4096x32 256x128", dtype=torch.float64),
    ],
    "users": [
        Shapes("128x200 64x384 32x768 12x1024 4x1536"),
        Shapes("1x256 1x512 1x768 1x1024 1x2048 1x3072 1x4096"),
        Shapes("64x512 1x1024 1x4096", dtype=torch.float64),
    ],
}
_WITH_RECTANGLES = _SQUARES | {
    "users": [*_SQUARES["users"], Shapes("256x512x64 16x4096x256 1x100000x64 64x128x512")]
}
_CHOLESKY_CONTEST = [
    Shapes("4096x32 1024x64 256x128 64x256 16x512 640x512 4x1024 60x1024"),
    Shapes("2x2048 8x2048 1x4096 2x4096 1x8192 1x16384 1x32768"),
]
_QR_CONTEST = [
    Shapes("20x32 40x176 40x352"),
    Shapes("640x512 60x1024", "dense-2"),
    Shapes("8x2048 2x4096"),
    *(Shapes("640x512", family) for family in ("mixed", "rank-deficient", "clustered")),
    *(Shapes("60x1024", family) for family in ("mixed", "near-rank")),
]
_EIGH_CONTEST = [
    Shapes("20x32 40x176 40x352"),
    Shapes("640x512 60x1024", "dense-2"),
    Shapes("8x2048"),
    *(Shapes("640x512", family) for family in ("mixed", "rank-deficient", "clustered", "even")),
    *(Shapes("60x1024", family) for family in ("mixed", "near-rank", "geometric")),
]

SUBJECTS = {
    "cholesky": Subject(
        batchfact.cholesky_ex,
        torch.linalg.cholesky_ex,
        _cusolver.cholesky,
        results=1,
        suites=_SQUARES | {"contest": _CHOLESKY_CONTEST},
        of_peer=lambda L: (L,),
    ),
    "geqrf": Subject(
        batchfact.geqrf,
        torch.geqrf,
        _cusolver.geqrf,
        results=2,
        suites=_WITH_RECTANGLES | {"contest": _QR_CONTEST},
        of_peer=tuple,
    ),
    "qr": Subject(
        batchfact.qr,
        torch.linalg.qr,
        _cusolver.qr,
        results=2,
        suites=_WITH_RECTANGLES,
        also_beside=("geqrf", "torch.geqrf, which forms no Q"),
    ),
    "eigh": Subject(
        batchfact.eigh_ex,
        torch.linalg.eigh,
        _cusolver.eigh,
        results=2,
        suites=_SQUARES | {"contest": _EIGH_CONTEST},
        of_peer=lambda returned: tuple(reversed(returned)),
    ),
}
