"""The checker that the other tests and the benchmark rely on rejects wrong results."""

from fractions import Fraction

import pytest
import torch
from checks import CALLS, sample

from batchfact._verify.errors import orthogonality
from batchfact._verify.registry import CONTRACTS


@pytest.mark.parametrize("call", CALLS)
def test_one_wrong_entry_in_a_batch_is_caught(call, precision):
    A = sample(call, 9, 12)
    results = CALLS[call](A)
    assert CONTRACTS[call].judge(A, results, precision).holds
    for index in range(len(results)):
        for change in (1e-4 if precision == "full" else 1e-1, torch.nan):
            wrong = [x.clone() for x in results]
            wrong[index][(7, 0, 0)[: wrong[index].ndim]] += change
            assert not CONTRACTS[call].judge(A, wrong, precision).holds


def test_small_rows_and_columns_count_at_full():
    for call, family in (("cholesky", "scaled-12"), ("qr", "dense-20")):
        A = sample(call, 1, 12, family=family)
        results = CALLS[call](A)
        results[-1][0, -1, -1] *= 2
        assert CONTRACTS[call].judge(A, results, "fast").holds
        assert not CONTRACTS[call].judge(A, results, "full").holds


def test_a_zero_matrix_demands_zero_eigenvalues():
    A, V = torch.zeros(1, 2, 2), torch.eye(2)[None]
    assert CONTRACTS["eigh"].judge(A, (torch.zeros(1, 2), V), "full").holds
    assert not CONTRACTS["eigh"].judge(A, (torch.full((1, 2), 1e-30), V), "full").holds


def test_eigenvalues_must_ascend(precision):
    A = sample("eigh", 1, 5)
    w, V = torch.linalg.eigh(A)
    assert not CONTRACTS["eigh"].judge(A, (w.flip(-1), V.flip(-1)), precision).holds


def test_the_check_of_orthogonality_adds_no_rounding_of_its_own():
    entry, rows = 1000**-0.5, 1000
    exact = abs(float(rows * Fraction(entry) ** 2 - 1))
    Q = torch.full((1, rows, 1), entry, dtype=torch.float64)
    assert float(orthogonality(Q, fast=False)) == pytest.approx(exact, rel=1e-3, abs=0)
