"""Python's side of the structs that kernels take. Fields are set by name.

Every field is a word of 8 bytes, a tuple of them, or another such struct, so nothing is padded.
The tests compare each word's name, offset and kind with the C++ struct's.
"""

import dataclasses
import struct
from collections.abc import Callable, Iterator
from typing import Annotated, Any, ClassVar, NamedTuple, dataclass_transform, get_args, get_origin

# A pointer. `Annotated[int, S]` is one that points to the struct S.
Address = Annotated[int, None]


class Word(NamedTuple):
    path: str  # as C++ spells it: "layout.level_size[2]"
    annotation: Any

    @property
    def is_address(self) -> bool:
        return get_origin(self.annotation) is Annotated


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Struct:
    words: ClassVar[tuple[Word, ...]]
    _format: ClassVar[struct.Struct]

    def __init_subclass__(cls) -> None:
        cls.words = tuple(_words("", dataclasses.dataclass(frozen=True, kw_only=True)(cls)))
        cls._format = struct.Struct("".join("qd"[x.annotation is float] for x in cls.words))

    def __bytes__(self) -> bytes:
        return self._format.pack(*_values(self))


def _words(path: str, annotation: Any) -> Iterator[Word]:
    if get_origin(annotation) is tuple:
        for index, entry in enumerate(get_args(annotation)):
            yield from _words(f"{path}[{index}]", entry)
    elif dataclasses.is_dataclass(annotation):
        for field in dataclasses.fields(annotation):
            yield from _words(f"{path}.{field.name}".lstrip("."), field.type)
    else:
        yield Word(path, annotation)


def _values(value: Struct | tuple[Any, ...]) -> Iterator[Any]:
    for entry in value if isinstance(value, tuple) else vars(value).values():
        if isinstance(entry, Struct | tuple):
            yield from _values(entry)
        else:
            yield entry


def split(arguments: Struct, *names: str) -> tuple[Callable[..., bytes], bytes]:
    """What packs the named addresses, which must come first and in order, and all the rest."""
    leading = tuple(x.path for x in arguments.words[: len(names)] if x.is_address)
    if leading != names:
        raise TypeError(f"{type(arguments).__name__} begins with {leading}, not with {names}")
    return struct.Struct(f"{len(names)}q").pack, bytes(arguments)[8 * len(names) :]
