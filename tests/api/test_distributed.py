"""Several processes on gloo, or one on NCCL where there is a GPU."""

import datetime
import functools
import math
import os

import pytest
import torch
import torch.distributed as dist
from checks import ON_GPU, sample
from torch.linalg import LinAlgError

import batchfact

# On a CPU, LAPACK's last bits depend on where a matrix lies in its batch.
assert_close = functools.partial(torch.testing.assert_close, rtol=0, atol=1e-4)


def check_shards(device):
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
    from torch.distributed.tensor.debug import CommDebugMode

    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    calls = [batchfact.cholesky, batchfact.eigh, batchfact.eigvalsh, batchfact.qr]
    calls += [batchfact.cholesky_jittered, batchfact.symmetric.sqrtm, batchfact.inverse_cholesky]
    calls += [lambda x: batchfact.qr(x, "r").R, lambda x: batchfact.cholesky_solve(x, x)]
    calls += [batchfact.svd, batchfact.svdvals, batchfact.polar, batchfact.pinv]
    calls += [batchfact.matrix_rank, lambda x: batchfact.lstsq(x, x)[::2]]
    calls += [batchfact.lu_factor_ex, batchfact.inv, batchfact.det, batchfact.slogdet]
    calls += [lambda x: batchfact.solve(x, x[..., 0]), lambda x: batchfact.solve(x, x, left=False)]
    calls += [lambda x: batchfact.lu_solve(*batchfact.lu_factor(x), x)]
    # The shards are uneven, and then some are empty.
    for batch, dtype in ((7, torch.float64), (1, torch.float64), (3, torch.complex128)):
        A = sample("cholesky", batch, 5, dtype, device)
        sharded = distribute_tensor(A, mesh, [Shard(0)])
        for call in calls:
            with CommDebugMode() as communication:
                results = call(sharded)
            assert communication.get_total_counts() == 0
            results = (results,) if torch.is_tensor(results) else results
            expected = call(A)
            assert all(x.placements == (Shard(0),) for x in results)
            torch.testing.assert_close(
                [x.full_tensor() for x in results],
                [expected] if torch.is_tensor(expected) else list(expected),
            )

    A = sample("cholesky", 7, 5, torch.float64, device).requires_grad_()
    for call in (batchfact.cholesky, batchfact.det, lambda x: batchfact.solve(x, x.sin())):
        (expected,) = torch.autograd.grad(call(A).sum(), A)
        for placement in (Shard(0), Shard(2)):
            sharded = distribute_tensor(A.detach(), mesh, [placement]).requires_grad_()
            call(sharded).sum().backward()
            torch.testing.assert_close(sharded.grad.full_tensor(), expected)
    Z = sample("cholesky", 7, 5, torch.complex128, device).requires_grad_()
    parts = distribute_tensor(Z.detach(), mesh, [Shard(0)]).requires_grad_()
    for x in (Z, parts):
        batchfact.cholesky(x).abs().sum().backward()
    torch.testing.assert_close(parts.grad.full_tensor(), Z.grad)
    L, B = A.detach()[:2], sample("qr", 4, 1, torch.float64, device, m=5).view(2, 2, 5, 1)
    for factor, placement in ((L, Shard(0)), (L[0], Replicate())):
        sides = distribute_tensor(B, mesh, [Shard(0)])
        matrices = distribute_tensor(factor, mesh, [placement])
        X = batchfact.solve(matrices, sides)
        torch.testing.assert_close(X.full_tensor(), torch.linalg.solve(factor, B))
        X = batchfact.cholesky_solve(sides, matrices)
        torch.testing.assert_close(X.full_tensor(), torch.cholesky_solve(B, factor))
    out = batchfact.qr(sharded.detach())
    assert batchfact.qr(sharded.detach(), out=out).R is out.R
    with pytest.raises(RuntimeError, match="only with other DTensors"):
        batchfact.cholesky_solve(A, sharded)


def check_lists(device):
    world, done = dist.group.WORLD, []
    inputs = [sample("cholesky", 1, n, device=device)[0] for n in (9, 3, 9, 9, 1, 9, 3, 9, 9)]
    inputs.append(inputs[1].double())

    def eigh(A):
        done.append(len(A))
        return batchfact.eigh(A)

    for some in (inputs[:1], inputs):
        done.clear()
        results, alone = (
            batchfact.foreach(eigh, some, group=world),
            batchfact.foreach(batchfact.eigh, some),
        )
        assert [type(x) for x in results] == [type(x) for x in alone]
        assert_close(results, alone)
    assert sum(done) <= math.ceil(len(inputs) / world.size()) + 1
    assert_close(
        batchfact.foreach(batchfact.eigh_ex, inputs, group=world),
        batchfact.foreach(batchfact.eigh_ex, inputs),
    )

    def fails_on_the_last_rank(A):
        if world.rank() == world.size() - 1:
            raise torch.OutOfMemoryError("no room")
        return batchfact.qr(A)

    with pytest.raises(torch.OutOfMemoryError, match=f"no room .on rank {world.size() - 1}"):
        batchfact.foreach(fails_on_the_last_rank, inputs, group=world)
    if world.size() > 1:
        with pytest.raises(RuntimeError, match="the same list"):
            batchfact.foreach(batchfact.qr, inputs[: world.rank()], group=world)
    with pytest.raises(TypeError, match=r"not NoneType \(on rank 0"):
        batchfact.foreach(batchfact.qr, inputs if world.rank() else [None], group=world)
    leaves = [A.clone().requires_grad_() for A in inputs]
    sum(w.sum() for w in batchfact.foreach(batchfact.eigvalsh, leaves, group=world)).backward()
    assert_close([A.grad for A in leaves], [torch.eye(len(A)).to(A) for A in leaves])
    scale = torch.ones((), device=device, requires_grad=True)
    scaled = batchfact.foreach(
        batchfact.symmetric.apply_spectral, inputs, f=lambda w: w * scale, group=world
    )
    sum(A.sum() for A in scaled).backward()
    assert_close(scale.grad, sum(A.sum() for A in inputs).float())
    inputs[2][0, 0] = -1
    with pytest.raises(LinAlgError, match=r"matrices\[2\].*order 1"):
        batchfact.foreach(batchfact.cholesky, inputs, group=world)


def run_rank(rank, size, store):
    torch.set_num_threads(1)
    device = torch.device("cuda", 0) if size == 1 else torch.device("cpu")
    backend, timeout = "nccl" if size == 1 else "gloo", datetime.timedelta(seconds=120)
    dist.init_process_group(backend, f"file://{store}", timeout, size, rank)
    try:
        check_shards(device)
        check_lists(device)
    finally:
        dist.destroy_process_group()
    os._exit(0)  # a thread of gloo that frees a tensor while Python shuts down aborts the process


@pytest.mark.parametrize("size", [1] if ON_GPU else [2, 3])
def test_shards_and_lists(size, tmp_path):
    torch.multiprocessing.spawn(run_rank, (size, tmp_path / "store"), size)
