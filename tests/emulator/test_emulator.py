"""The kernels do not depend on the order in which threads run, and the emulator can tell."""

import pytest
import torch
from checks import CALLS, ON_GPU, ORDERS, assert_same, sample

from batchfact._runtime.kernel import Kernel
from batchfact._runtime.packing import Address, Struct

pytestmark = pytest.mark.skipif(ON_GPU, reason="the emulator stands in only where there is no GPU")


@pytest.mark.parametrize("n", ORDERS)
@pytest.mark.parametrize("call", CALLS)
def test_threads_in_reverse_give_the_same_bits(call, n, dtype, emulator):
    A = sample(call, 3, n, dtype, family="mixed")
    forward = CALLS[call](A)
    emulator.reversed = True
    assert_same(CALLS[call](A), forward)


class Arguments(Struct):
    out: Address


def run_faulty(emulator, c_type):
    out = torch.zeros(64)
    launch = emulator.launcher(Kernel("faulty", "faulty.cuh", c_type, Arguments, 64))
    launch(1, bytes(Arguments(out=out.data_ptr())))
    return out


def test_a_missing_sync_shows_in_one_order(emulator):
    assert run_faulty(emulator, "MissingSync").tolist() == [1] * 64
    emulator.reversed = True
    assert run_faulty(emulator, "MissingSync").isnan().any()


def test_a_deadlock_is_reported(emulator):
    with pytest.raises(RuntimeError, match="deadlock"):
        run_faulty(emulator, "Deadlock")
