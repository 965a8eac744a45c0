"""The examples in the public docstrings give what they show."""

import doctest

import pytest
import torch

import batchfact

NAMES = ["accelerate", "foreach", "cholesky_jittered", "cholesky_solve", "cholesky_inverse"]
NAMES += ["inverse_cholesky", "solve_triangular"]
FUNCTIONS = [getattr(batchfact, name) for name in NAMES]
FUNCTIONS += [getattr(batchfact.symmetric, name) for name in batchfact.symmetric.__all__]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_example(function):
    names = {"torch": torch, "batchfact": batchfact}
    example = doctest.DocTestParser().get_doctest(
        function.__doc__, names, function.__name__, None, 0
    )
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed
