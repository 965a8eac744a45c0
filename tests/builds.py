"""Where the tests keep what they compile, by a hash of all that goes into it."""

import os
from pathlib import Path

from batchfact._runtime import cache, compiler

FOLDER = Path(os.environ.get("BATCHFACT_TEST_BUILDS") or f"{cache.directory()}-tests")


def nvrtc_log(kernel, architecture):
    path = FOLDER / "nvrtc" / compiler.cache_key(kernel, architecture)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_text(compiler.compile_kernel(kernel, architecture).log)
        partial.replace(path)
    return path.read_text()
