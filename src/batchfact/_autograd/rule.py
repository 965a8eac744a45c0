"""Joins an operator to its derivatives, and picks the cheapest way to call it that loses nothing.

`register_autograd` would be shorter, but under `torch.func` its forward mode gives zeros and its
backward raises. So each rule is an `autograd.Function`, also behind the operator's Autograd key.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from batchfact import _ops, _sharded
from batchfact._runtime.route import (
    hides_memory,
    is_differentiated,
    jit_tracing_state,
)

_torch_c: Any = torch._C
_rules: dict[str, Any] = {}


class Rule(torch.autograd.Function):
    """Subclasses define `backward` and `tangents`. Absent gradients stay None."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _rules[cls.__name__] = cls

    @staticmethod
    def keep(inputs: tuple[Any, ...], output: Any) -> tuple[Tensor, ...]:
        """The tensors that both kinds of derivative need: by default, the inputs."""
        return inputs

    @staticmethod
    def tangents(ctx: Any, kept: list[Tensor], *tangents: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def setup_context(cls, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.options = [x for x in inputs if not isinstance(x, Tensor)]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*(kept := cls.keep(inputs, output)))
        ctx.save_for_forward(*kept)

    @classmethod
    def vmap(cls, info: Any, dims: Any, *args: Any) -> Any:
        return _ops.under_vmap(cls.apply, info, dims, *args)

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Any) -> Any:
        # torch turns forward mode off here, and an outer `jvp` would then silently see zeros.
        with forward_ad._set_fwd_grad_enabled(True):
            kept = [forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors]
            return cls.tangents(ctx, kept, *tangents)


def apply_by_name(name: str, *args: Any) -> Any:
    return _rules[name].apply(*args)


def apply(name: str, *args: Any) -> Any:
    """Applies the rule of that name, in a way that `torch.compile` can trace."""
    if is_compiling():
        import batchfact._autograd.compiled  # noqa: F401
    return apply_by_name(name, *args)


def _refuses_functions() -> bool:
    """A trace could not be saved with a Function in it, and `functionalize` has no rule for one."""
    functorch = _torch_c._functorch
    transforms = {each.key() for each in functorch.get_interpreter_stack() or ()}
    return bool(jit_tracing_state()) or functorch.TransformType.Functionalize in transforms


def _unviewed(results: Any) -> Any:
    """Autograd would refuse an in-place change to a view that a Function returned."""
    if isinstance(results, Tensor):
        return results.detach() if results._is_view() else results
    return tuple(map(_unviewed, results))


def attach(rule: type[Rule], operator: _ops.Operator) -> Callable[..., Any]:
    """The function through which the rest of the package calls the operator."""
    name, count, overload = rule.__name__, operator.tensors, operator.overload
    compute, through_torch = operator.compute, operator.through_torch
    # What `Function.apply` ends in. The rest of it serves transforms, and costs more than a launch.
    apply_plainly = super(torch.autograd.Function, rule).apply  # type: ignore[misc]

    def forward(*args: Any) -> Any:
        if not any(map(hides_memory, args[:count])):
            return _unviewed(compute(*args))
        with _torch_c._AutoDispatchBelowAutograd():
            return overload(*args)

    def autograd_kernel(*args: Any) -> Any:
        if any(map(is_differentiated, args[:count])):
            return apply_by_name(name, *args)
        with _torch_c._AutoDispatchBelowAutograd():
            return overload(*args)

    def call(*args: Any) -> Any:
        if not (hides_memory(args[0]) or (count > 1 and hides_memory(args[1]))):
            if not (is_differentiated(args[0]) or (count > 1 and is_differentiated(args[1]))):
                return compute(*args)
            if not args[0].is_complex():
                return apply_plainly(*args)
        if _sharded.among(args):
            return _sharded.on_each_shard(call, *args)
        if args[0].is_complex():
            return through_torch(*args)
        if not is_compiling() and _refuses_functions():
            return overload(*args)
        return apply(name, *args)

    # `apply` would work this out on every call, which takes longer than a launch.
    forward.__signature__ = inspect.signature(forward)  # type: ignore[attr-defined]
    rule.forward = staticmethod(forward)  # type: ignore[method-assign]
    _ops.LIBRARY.impl(operator.name, autograd_kernel, "Autograd")
    return call
