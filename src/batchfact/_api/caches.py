"""Lets go of what batchfact remembers between calls."""

from batchfact._runtime import memo, replay


def clear_caches() -> None:
    """Forgets the prepared calls and frees their CUDA graphs. Later calls prepare them again.

    Results and workspace come from torch's allocator, so `torch.cuda.empty_cache()` returns those.
    Compiled kernels stay loaded, and stay on disk.

    >>> batchfact.clear_caches()
    """
    memo.forget_all()
    replay.forget_all()
