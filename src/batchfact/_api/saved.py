"""Lets `torch.load` open saved results, under the names that any release gave their classes."""

import sys
from types import ModuleType

import torch

from batchfact._api.explain import Explanation
from batchfact._api.results import EighExResult, JitteredCholesky, PolarResult, SvdExResult
from batchfact._torch.accelerate import Call

_EARLIER_MODULES = {
    EighExResult: "batchfact._linalg",
    JitteredCholesky: "batchfact._jitter",
    Explanation: "batchfact._explain",
    Call: "batchfact._accelerate",
}


def make_loadable() -> None:
    torch.serialization.add_safe_globals([PolarResult, SvdExResult])
    for kind, module in _EARLIER_MODULES.items():
        setattr(sys.modules.setdefault(module, ModuleType(module)), kind.__name__, kind)
        # They only hold data, so `weights_only` need not refuse them.
        torch.serialization.add_safe_globals([kind, (kind, f"{module}.{kind.__name__}")])
