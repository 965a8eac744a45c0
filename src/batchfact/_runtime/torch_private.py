"""The only module that names private parts of torch.

Each is looked up at import, which cannot fail. One that this torch lacks is replaced by a slower
public way to the same end, or else by a function that raises and names it.
"""

import contextlib
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def _lacking(name: str) -> Callable[..., Any]:
    def refuse(*_: object, **__: object) -> Any:
        raise RuntimeError(
            f"batchfact needs {name} for this call, and torch {torch.__version__} does not have "
            "it. Upgrade batchfact, or use a release of torch that its README lists."
        )

    return refuse


def _find(name: str, otherwise: Any = None) -> Any:
    """`name` is a module and an attribute, as `module:attribute`."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return otherwise or _lacking(name.replace(":", "."))


def _has(name: str) -> bool:
    return _find(name, _has) is not _has


# Devices, streams and memory. The private ways save microseconds of every call.

current_device: Callable[[], int] = _find("torch._C:_cuda_getDevice", torch.cuda.current_device)
current_raw_stream: Callable[[int], int] = _find(
    "torch._C:_cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)
empty_on_current_device: Callable[[Any, Any, torch.dtype], Tensor] = _find(
    "torch._C:_dynamo.guards._empty_strided_cuda",
    lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype, device="cuda"),
)


# What a tensor is.


def _storage_is_reachable(tensor: Tensor) -> bool:
    try:
        tensor.untyped_storage()
    except RuntimeError:
        return False
    return True


has_storage: Callable[[Tensor], bool] = _find("torch._C:_has_storage", _storage_is_reachable)
is_zero_tensor: Callable[[Tensor], bool] = _find(
    "torch:Tensor._is_zerotensor", lambda x: not x.is_meta and x.numel() > 0 and not x.data_ptr()
)
may_be_view: Callable[[Tensor], bool] = _find("torch:Tensor._is_view", lambda _: True)
_FAKE_TENSOR: Any = _find("torch._subclasses.fake_tensor:FakeTensor", Tensor)


def is_fake(tensor: Tensor) -> bool:
    if _FAKE_TENSOR is Tensor:
        return has_storage(tensor) and tensor.untyped_storage().device.type == "meta"
    return isinstance(tensor, _FAKE_TENSOR)


# What is going on. A wrong yes only takes a call through the dispatcher.

may_have_dispatch_modes: Callable[[], int] = _find("torch._C:_len_torch_dispatch_stack", lambda: 1)
# A torch without it has no TorchScript.
jit_tracing_state: Callable[[], object] = _find("torch._C:_get_tracing_state", lambda: None)
transforms_are_active: Callable[[], bool] = _find("torch._C:_are_functorch_transforms_active")
_transforms = _find("torch._C:_functorch.get_interpreter_stack")
_COUNTS_DUAL_LEVELS = _has("torch.autograd.forward_ad:_current_level")


def is_functionalizing() -> bool:
    return transforms_are_active() and any(x.key().name == "Functionalize" for x in _transforms())


def is_differentiated(tensor: Tensor) -> bool:
    """In either mode."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    if _COUNTS_DUAL_LEVELS:
        return forward_ad._current_level >= 0
    return forward_ad.unpack_dual(tensor).tangent is not None


# Context managers.

forward_mode = _find("torch.autograd.forward_ad:_set_fwd_grad_enabled")
below_autograd = _find("torch._C:_AutoDispatchBelowAutograd")
_DISABLE_AUTOCAST = _find("torch._C:_DisableAutocast", torch.autocast)


def without_autocast(tensor: Tensor) -> Any:
    if _DISABLE_AUTOCAST is torch.autocast:
        return torch.autocast("cuda" if tensor.is_cuda else "cpu", enabled=False)
    return _DISABLE_AUTOCAST()


@contextlib.contextmanager
def _unless_excluded(key: Any, excluded: bool) -> Iterator[None]:
    if torch.ones(1, dtype=torch.complex64, device="cpu").mul(1j).conj().clone().imag > 0:
        _lacking("torch._C._SetExcludeDispatchKeyGuard")()
    yield


_set_excluded = _find("torch._C:_SetExcludeDispatchKeyGuard", _unless_excluded)
_is_excluded = _find("torch._C:_dispatch_tls_is_dispatch_key_excluded", lambda _: True)
_CONJUGATE, _NEGATIVE = torch.DispatchKey.Conjugate, torch.DispatchKey.Negative


def with_lazy_signs(function: Callable[..., Any], *args: Any) -> Any:
    """Calls it with lazy conjugation and negation in force. Under a dispatch mode, as in the first
    run of compiled code, torch turns them off for an operator, and `conj()` then does nothing."""
    if not (_is_excluded(_CONJUGATE) or _is_excluded(_NEGATIVE)):
        return function(*args)
    with _set_excluded(_CONJUGATE, False), _set_excluded(_NEGATIVE, False):
        return function(*args)


# Nested tuples and dicts of tensors.

tree_flatten = _find("torch.utils._pytree:tree_flatten")
tree_unflatten = _find("torch.utils._pytree:tree_unflatten")
tree_leaves = _find("torch.utils._pytree:tree_leaves")
tree_map = _find("torch.utils._pytree:tree_map")


# The profiler. It credits a kernel to the operator that launched it, but not to a public label.

as_operator: Callable[[str], Any] = _find(
    "torch._C._profiler:_RecordFunctionFast", torch.profiler.record_function
)


def profile_all_threads() -> Any:
    """The profiler's `experimental_config`. With None, it sees the main thread and autograd's."""
    config = _find("torch._C._profiler:_ExperimentalConfig", lambda **_: None)
    return config(profile_all_threads=True)


# Operators.

ATEN_EIGH = "_linalg_eigh"  # under eigh and eigvalsh; `accelerate` skips an operator that is gone
ATEN_SVD = "_linalg_svd"  # under svd, svdvals, pinv, matrix_rank, cond and the spectral norms
# These also return the factors, which torch's derivatives use.
ATEN_SOLVE, ATEN_DET, ATEN_SLOGDET = "_linalg_solve_ex", "_linalg_det", "_linalg_slogdet"
ATEN_CHECK = "_linalg_check_errors"  # raises for a nonzero `info`
# Without it, a library ends when its last reference does.
end_library: Callable[[torch.library.Library], None] = _find(
    "torch.library:Library._destroy", lambda _: None
)


def out_names(overload: Any) -> list[str]:
    if not hasattr(overload, "_schema"):
        _lacking("OpOverload._schema")()
    return [argument.name for argument in overload._schema.arguments if argument.is_out]


def keep_when_unused(library: torch.library.Library, name: str) -> Callable[[], object]:
    """Stops compilers dropping the operator. Returns what raises if this torch cannot."""
    register = "torch.library:Library._register_effectful_op"
    ordered = "torch._library.effects:EffectType.ORDERED"
    if missing := [each for each in (register, ordered) if not _has(each)]:
        return _lacking(missing[0].replace(":", "."))
    _find(register)(library, f"{library.ns}::{name}", _find(ordered))
    return lambda: None


def direct_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """What `apply` ends in. The rest of it serves transforms, and costs more than a launch."""
    return getattr(super(torch.autograd.Function, function), "apply", function.apply)
