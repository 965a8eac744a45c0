"""Imported only while `torch.compile` traces, because loading Dynamo takes seconds."""

import torch

from batchfact._torch.autograd import by_name

# Dynamo refuses a Function that has a forward mode. Past Dynamo, it is traced like any other.
torch.compiler.allow_in_graph(by_name.apply)
