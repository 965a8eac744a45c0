"""Deals a list that every rank holds out among the ranks, and gathers the results."""

import builtins
from collections.abc import Callable, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from batchfact._api.foreach.groups import Item
from batchfact._runtime.layout import round_up
from batchfact._runtime.torch_private import is_differentiated, tree_leaves, tree_map

_ALIGNMENT = 16
_COST_OF_A_LAUNCH = 32**3


def deal(items: Mapping[int, Item], ranks: int) -> list[list[int]]:
    """Each item goes, dearest first, to the rank that has least to do."""
    costs = {
        index: A.numel() * min(A.shape[-2:]) + _COST_OF_A_LAUNCH for index, (A, *_) in items.items()
    }
    hands: list[list[int]] = [[] for _ in range(ranks)]
    loads = [0] * ranks
    for index in sorted(costs, key=costs.__getitem__, reverse=True):
        rank = loads.index(min(loads))
        hands[rank].append(index)
        loads[rank] += costs[index]
    return [sorted(hand) for hand in hands]


def _error_of(rank: int, kind: str, message: str) -> Exception:
    kinds: list[Any] = [torch.linalg.LinAlgError, torch.OutOfMemoryError]
    known = {x.__name__: x for x in kinds}
    error: Exception = known.get(kind, getattr(builtins, kind, RuntimeError))(
        f"{message} (on rank {rank})"
    )
    return error


def _size(outline: Any) -> int:
    return sum(round_up(x.nbytes, _ALIGNMENT) for x in tree_leaves(outline))


def _laid_out(outline: Any, memory: Tensor) -> Any:
    """Tensors like those of the outline, one after another in the memory."""
    start = 0

    def place(like: Tensor) -> Tensor:
        nonlocal start
        own = memory[start : start + like.nbytes].view(like.dtype)
        start += round_up(like.nbytes, _ALIGNMENT)
        return own.as_strided(like.shape, like.stride())

    return tree_map(place, outline)


def _agree(report: Any, error: Exception | None, group: Any) -> list[Any]:
    """Every rank's report. If any rank has an error, all raise the lowest rank's."""
    reports: list[Any] = [None] * dist.get_world_size(group)
    failure = None if error is None else (type(error).__name__, str(error))
    dist.all_gather_object(reports, (report, failure), group)
    for rank, (_, failure) in enumerate(reports):
        if failure:
            raise _error_of(rank, *failure) from error
    return [report for report, _ in reports]


def share(
    run: Callable[[dict[int, Item]], dict[int, Any]],
    get_items: Callable[[], dict[int, Item]],
    group: Any,
) -> dict[int, Any]:
    """Whatever happens on a rank, it tells the others, or they would wait for ever."""
    own_rank, items, own, error, is_local = dist.get_rank(group), {}, {}, None, False
    try:
        items = get_items()
        # A gradient cannot flow back to another rank, so each then does all the work.
        is_local = any(is_differentiated(x) for item in items.values() for x in item)
        hand = items if is_local else deal(items, dist.get_world_size(group))[own_rank]
        own = run({index: items[index] for index in hand})
    except Exception as raised:
        error = raised

    summary = (is_local, [[x.shape for x in item] for item in items.values()])
    outline = tree_map(lambda x: torch.empty_like(x, device="meta").detach(), own)
    has_gradient = any(x.requires_grad for x in tree_leaves(own))
    reports = _agree((summary, has_gradient, outline), error, group)
    if any(theirs != summary for theirs, _, _ in reports):
        raise RuntimeError("batchfact.foreach: every rank of the group must pass the same list")
    if is_local or not items:
        return own
    if any(has_gradient for _, has_gradient, _ in reports):  # from a tensor that the call uses
        return run(items)

    results = {}
    for rank, (_, _, outline) in enumerate(reports):
        memory = torch.empty(_size(outline), dtype=torch.uint8, device=items[0][0].device)
        results.update(theirs := _laid_out(outline, memory))
        if rank == own_rank:
            tree_map(Tensor.copy_, theirs, own)
        if len(memory):
            dist.broadcast(memory, group=group, group_src=rank)
    return results
