"""Remembers prepared calls, within a bound."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

# How many combinations of shape, strides and options each kind of call remembers.
REMEMBERED_CALLS = 1024

_Prepared = TypeVar("_Prepared")
_memories: list[Any] = []


def remembered(prepare: Callable[..., _Prepared]) -> Callable[..., _Prepared]:
    _memories.append(memory := functools.lru_cache(REMEMBERED_CALLS)(prepare))
    return memory


def forget_all() -> None:
    for memory in _memories:
        memory.cache_clear()
