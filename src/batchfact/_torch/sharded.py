"""Runs a call on each rank's own matrices of a DTensor."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from batchfact._runtime.torch_private import tree_map

_P = ParamSpec("_P")
_R = TypeVar("_R")


def among(values: Iterable[object]) -> bool:
    """Whether any is a DTensor. Nobody has one without importing its module, which is slow."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and any(isinstance(x, module.DTensor) for x in values)


def _like_shards(local: Tensor, whole: Any, placements: list[Any]) -> Tensor:
    """`local` has the batch dimensions of a shard of `whole`."""
    batch = whole.shape[:-2]
    if batch and local.shape == (0,) and (len(batch) > 1 or whole.to_local().shape[0]):
        return local  # a result that was not asked for
    shape = torch.Size((*batch, *local.shape[len(batch) :]))
    is_column_major = local.ndim == whole.ndim and not local.is_contiguous()
    strides = torch.empty(shape, device="meta")
    strides = strides.mT.contiguous().mT if is_column_major else strides
    result: Tensor = type(whole).from_local(
        local, whole.device_mesh, placements, shape=shape, stride=strides.stride()
    )
    return result


def on_each_shard(function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Shards over batch dimensions stay where they are. Matrices that are cut up are gathered.

    All the tensors have the batch dimensions of the first.
    """
    from torch.distributed.tensor import DTensor, Replicate, Shard

    tensors = [x for x in (*args, *options.values()) if isinstance(x, Tensor)]
    first = tensors[0]
    batch = first.shape[:-2]
    sharded = [x for x in tensors if isinstance(x, DTensor)]
    if len(sharded) < len(tensors):
        raise RuntimeError("batchfact: a DTensor goes only with other DTensors")

    def over_batch(along_mesh: Iterable[Any]) -> Any:
        shards = (x for x in along_mesh if isinstance(x, Shard) and x.dim < len(batch))
        return next(shards, Replicate())

    placements = list(map(over_batch, zip(*(x.placements for x in sharded), strict=True)))

    def local(x: Any) -> Any:
        return x.redistribute(placements=placements).to_local() if isinstance(x, DTensor) else x

    results = function(*map(local, args), **{name: local(x) for name, x in options.items()})
    return tree_map(lambda x: _like_shards(x, first, placements), results)


def takes_shards(function: Callable[_P, _R]) -> Callable[_P, _R]:
    @functools.wraps(function)
    def call(*args: _P.args, **options: _P.kwargs) -> _R:
        if among((*args, *options.values())):
            result: _R = on_each_shard(function, *args, **options)
            return result
        return function(*args, **options)

    return call
