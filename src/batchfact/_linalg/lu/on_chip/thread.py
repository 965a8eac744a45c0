"""Describes `thread.cuh`."""

import torch

from batchfact._linalg.lu.job import Task
from batchfact._linalg.lu.on_chip.problem import Arguments
from batchfact._runtime.kernel import Kernel, lone_thread
from batchfact._runtime.route import Route
from batchfact._runtime.scalar import SCALARS


def route(task: Task, n: int, dtype: torch.dtype) -> Route:
    team = lone_thread(n * n * dtype.itemsize)
    options = f"{n}, {task == 'invert'}".lower()
    c_type = f"LuInThread<{SCALARS[dtype].c_type}, {options}, {team.c_type}>"
    header = "_linalg/lu/on_chip/thread.cuh"
    kernel = Kernel("batchfact_lu_thread", header, c_type, Arguments, team.block)
    reason = f"a matrix of order {n} fits in the registers of {team}"
    return Route(team.name, reason, kernel, team.per_block)
