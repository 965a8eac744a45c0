"""The hard inputs of `batchfact check` come out right, on the kernels and through torch."""

import pytest
import torch

from batchfact._runtime import backend
from batchfact._verify.registry import HARD_INPUTS

# Without a GPU these take long, and they have one route for both precisions.
SLOW = ("zero-rows-1024", "quarter-million", "expanded-batch", "65536")


@pytest.mark.parametrize("name", HARD_INPUTS)
def test_hard_input(name, any_device):
    if name.endswith("zero-rows-1024") and backend.find(torch.device("cpu")):
        pytest.skip("it takes the emulator over a minute, and 256 rows take the same route")
    if "large" in name and any_device.type == "cpu":
        pytest.skip("only a GPU does it in good time")
    is_slow = any_device.type == "cpu" and any(words in name for words in SLOW)
    for precision in ("full",) if is_slow else ("full", "fast"):
        HARD_INPUTS[name](any_device, precision)
    torch.compiler.reset()
