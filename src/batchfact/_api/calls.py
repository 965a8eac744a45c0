"""Joins each public function to its entry in the registry."""

from collections.abc import Callable
from typing import Any, TypeVar

from batchfact._linalg import registry

_Function = TypeVar("_Function", bound=Callable[..., Any])

FUNCTIONS: dict[str, Callable[..., Any]] = {}
SERVED: dict[Callable[..., Any], registry.Served] = {}


def public(name: str) -> Callable[[_Function], _Function]:
    """Marks the function as the call that a record has under this name."""

    def mark(function: _Function) -> _Function:
        SERVED[function], FUNCTIONS[name] = registry.CALLS[name], function
        return function

    return mark
