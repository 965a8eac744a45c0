"""PyTorch's own samples for each operator give torch's results and right derivatives."""

import functools

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import batchfact

pytest.importorskip("expecttest")

NAMES = ["cholesky", "cholesky_ex", "qr", "eigh", "eigvalsh", "householder_product"]
NAMES += ["solve_triangular", "cholesky_solve", "cholesky_inverse", "geqrf"]


@functools.cache
def op_info(name):
    from torch.testing._internal.common_methods_invocations import op_db

    known = {op.name: op for op in op_db if not op.variant_test_name}
    return known.get(f"linalg.{name}") or known[name]


def comparable(name, results):
    """Without `info`, and with eigenvectors that do not depend on their signs."""
    results = (results,) if torch.is_tensor(results) else tuple(results)
    if name == "eigh":
        return results[0], results[1].square()
    return tuple(x for x in results if x.is_floating_point())


@pytest.mark.parametrize("name", NAMES)
def test_results_are_torchs(name, dtype, device):
    for sample in op_info(name).sample_inputs(device, dtype):
        ours, theirs = (
            function(sample.input, *sample.args, **sample.kwargs)
            for function in (getattr(batchfact, name), op_info(name))
        )
        assert type(ours) is type(theirs)
        for one, other in zip(comparable(name, ours), comparable(name, theirs), strict=True):
            scale = max(1, float(other.abs().max())) if other.numel() else 1
            # The samples' condition numbers reach the thousands.
            tolerance = 5000 * torch.finfo(dtype).eps * scale
            torch.testing.assert_close(one, other, rtol=0, atol=tolerance)


def call_on(name, sample, *tensors):
    def function(*args, **options):
        return comparable(name, getattr(batchfact, name)(*args, **options))

    args = iter(tensors)
    args = [next(args) if torch.is_tensor(x) else x for x in (sample.input, *sample.args)]
    return op_info(name).gradcheck_wrapper(function, *args, **sample.kwargs)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "geqrf"])
def test_derivatives_of_first_and_second_order(name, device):
    torch.manual_seed(0)
    samples = list(op_info(name).sample_inputs(device, torch.float64, requires_grad=True))
    for sample in samples[:: 5 if name == "solve_triangular" else 1]:
        tensors = [x for x in (sample.input, *sample.args) if torch.is_tensor(x)]
        function = functools.partial(call_on, name, sample)
        batched = {"check_batched_grad": True, "fast_mode": True}
        assert gradcheck(
            function, tensors, check_forward_ad=True, check_batched_forward_grad=True, **batched
        )
        assert gradgradcheck(function, tensors, check_fwd_over_rev=True, **batched)


def operator_samples(device):
    generator = torch.Generator().manual_seed(0)
    for batch in ((), (2, 3), (0,)):
        X, B = torch.randn(2, *batch, 4, 4, dtype=torch.float64, generator=generator).to(device)
        A = X @ X.mT + torch.eye(4, device=device)
        yield "cholesky", (A, True, False)
        yield "cholesky_jittered", (A, False, False, 1e-3, 2)
        yield "qr", (X[..., :3], "reduced")
        yield "qr", (X[..., :3, :], "complete")
        yield "householder_product", (X[..., :3], B[..., 0, :2])
        yield "eigh", (A, False, True)
        yield "eigh", (A, True, False)
        yield "product", (X.mT, B[..., :2])
        yield "solve", (A, B[..., :2, :], True, False, False)
        yield from (("qr", (X[..., :3], job)) for job in ("geqrf", "r"))


def test_operators_keep_the_rules_of_torch_library(any_device):
    for name, args in operator_samples(any_device):
        if args[-1] not in ("geqrf", "r") if name == "qr" else True:
            args = [x.detach().requires_grad_() if torch.is_tensor(x) else x for x in args]
        traces = args[0].ndim > 3
        checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
        checks += ["test_aot_dispatch_dynamic"] * traces
        torch.library.opcheck(getattr(torch.ops.batchfact, name).default, args, test_utils=checks)
