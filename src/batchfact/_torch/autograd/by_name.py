"""The rules by their names, which is how compiled code can refer to them."""

from typing import Any

RULES: dict[str, Any] = {}


def apply(name: str, *args: Any) -> Any:
    return RULES[name].apply(*args)
