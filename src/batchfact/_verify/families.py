"""Seeded families of input matrices, from easy to hostile."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from batchfact._verify.draw import Draw, Family


@dataclass(frozen=True)
class Sweep:
    """A structured family with a parameter, which its name gives after an @: "rows@20"."""

    family: Callable[[float], Family]
    checked: Sequence[float]  # the values that `check` and the tests run
    searched: Sequence[float]  # those that `tools/search.py` tries


@dataclass(frozen=True)
class Families:
    members: Mapping[str, Family]  # the first is "dense"
    # "mixed" is a benchmark's input, so it stays as it is and draws on neither of these.
    structured: Mapping[str, Family] = field(default_factory=dict)
    sweeps: Mapping[str, Sweep] = field(default_factory=dict)
    symmetric: bool = False

    @property
    def names(self) -> list[str]:
        swept = (f"{name}@{x:g}" for name, sweep in self.sweeps.items() for x in sweep.checked)
        return [*self.members, *self.structured, *swept, "mixed"]

    def find(self, name: str) -> Family | None:
        stem, _, value = name.partition("@")
        if stem in self.sweeps:
            with contextlib.suppress(ValueError):
                return self.sweeps[stem].family(float(value))
        return {**self.members, **self.structured, "mixed": self._mixed}.get(name)

    def _mixed(self, draw: Draw) -> torch.Tensor:
        """Each matrix is of a random family, and about half are dense."""
        families = list(self.members.values())
        choice = (draw.uniform(draw.batch) * 2 * len(families)).long()
        choice[choice >= len(families)] = 0
        matrices = draw.zeros()
        for index in choice.unique().tolist():
            chosen = choice == index
            matrices[chosen] = families[index](draw.with_batch(int(chosen.sum())))
        return matrices

    def generate(
        self,
        family: str,
        shape: tuple[int, int, int],
        dtype: torch.dtype,
        device: torch.device | str = "cpu",
        seed: int = 0,
    ) -> torch.Tensor:
        """A contiguous batch of the given (batch, m, n), built in float64 and then rounded."""
        draw = Draw(*shape, torch.finfo(dtype), torch.Generator(device).manual_seed(seed))
        if (make := self.find(family)) is None:
            raise ValueError(f"there is no family {family!r}")
        A = make(draw).to(dtype).expand(shape)
        return (A.tril() + A.tril(-1).mT if self.symmetric else A).contiguous()


def parse_shape(text: str) -> tuple[int, int, int]:
    """BxN is B matrices of N x N, and BxMxN is B of M x N."""
    parts = text.lower().split("x")
    if len(parts) not in (2, 3) or not all(part.isdecimal() and int(part) for part in parts):
        raise ValueError(f"a shape is BxN or BxMxN in positive numbers, as 4096x32; not {text!r}")
    return int(parts[0]), int(parts[1]), int(parts[-1])
