"""Each public docstring has the arguments, the result, and an example that gives what it shows."""

import doctest
import inspect
import typing

import pytest
import torch
from api import surface

import batchfact

FUNCTIONS = surface.functions()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_example(name):
    names = {"torch": torch, "batchfact": batchfact}
    example = doctest.DocTestParser().get_doctest(FUNCTIONS[name].__doc__, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed


@pytest.mark.parametrize("name", FUNCTIONS)
def test_arguments_and_result(name):
    signature, text = inspect.signature(FUNCTIONS[name]), FUNCTIONS[name].__doc__
    assert all(f"{argument}: " in text for argument in signature.parameters)
    assert signature.return_annotation not in (typing.Any, signature.empty)
    assert ("Returns:" in text) == (signature.return_annotation is not None)
