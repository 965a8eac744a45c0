"""QR of structured matrices at orders where errors that share a sign have added up."""

import pytest
import torch

from batchfact._verify.registry import CONTRACTS

CARRYING = ["difference", "laplacian", "smoother", "shifted-difference@0.1"]


@pytest.mark.parametrize("family", [*CARRYING, "rows@20", "noisy-difference@2.5e-09"])
@pytest.mark.parametrize("call", ["qr", "householder_product"])
def test_order_3000(call, family, dtype, device):
    contract = CONTRACTS[call]
    A = contract.families.generate(family, (1, 3000, 3000), dtype, device)
    verdict = contract.judge(A, contract.ours(A, "full"), "full")
    assert verdict.holds, verdict


def test_graded_matrices_in_a_batch_that_is_split(device):
    contract, shape = CONTRACTS["qr"], (301, 200, 200)
    A, graded = (
        contract.families.generate(x, shape, torch.float32, device) for x in ("dense", "rows@20")
    )
    A[::7] = graded[::7]
    limits = contract.bounds(A[:22], "full")
    first, replayed = (contract.ours(A, "full") for _ in range(2))
    assert contract.judge(A, first, "full", limits).holds
    assert all(map(torch.equal, first, replayed))
