"""C++ that compiles only if a kernel's structs are laid out as Python packs them."""

from typing import get_args


def _of_struct(c_type, kind):
    words = kind.words
    yield f'static_assert(sizeof({c_type}) == {8 * len(words)}, "size of {kind.__name__}");'
    for index, word in enumerate(words):
        member = f"std::remove_reference_t<decltype(std::declval<{c_type}>().{word.path})>"
        yield (
            f"static_assert(offsetof({c_type}, {word.path}) == {8 * index}"
            f" && sizeof({member}) == 8"
            f" && std::is_pointer_v<{member}> == {int(word.is_address)}"
            f" && std::is_floating_point_v<{member}> == {int(word.annotation is float)},"
            f' "{word.path} of {kind.__name__}");'
        )
        if word.is_address and (target := get_args(word.annotation)[1]):
            yield from _of_struct(f"std::remove_pointer_t<{member}>", target)


def assertions(kernel):
    """To follow the kernel's source."""
    return "\n".join(_of_struct("Kernel::Arguments", kernel.arguments)) + "\n"
