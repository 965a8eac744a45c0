"""What several test files need."""

import torch

import batchfact
from batchfact._verify.hard import assert_near as assert_near
from batchfact._verify.hard import matern as matern
from batchfact._verify.hard import min_matrix as min_matrix
from batchfact._verify.registry import CONTRACTS

ON_GPU = torch.cuda.is_available()

# One order for each kind of team: a thread, part of a warp, a warp, and a block.
ORDERS = [3, 6, 13, 32, 70]

CALLS = {
    "cholesky": lambda A, **options: batchfact.cholesky_ex(A, **options)[:1],
    "geqrf": batchfact.geqrf,
    "qr": batchfact.qr,
    "eigh": lambda A, **options: batchfact.eigh_ex(A, **options)[:2],
}


def sample(call, batch, n, dtype=torch.float32, device="cpu", family="dense", m=None):
    return CONTRACTS[call].families.generate(family, (batch, m or n, n), dtype).to(device)


def assert_contract(call, A, results, precision="full", note=""):
    verdict = CONTRACTS[call].judge(A.cpu(), [x.cpu() for x in results], precision)
    assert verdict.holds, f"{call} {tuple(A.shape)} {note}: {verdict}"


def assert_same(actual, expected):
    torch.testing.assert_close(tuple(actual), tuple(expected), rtol=0, atol=0, equal_nan=True)
