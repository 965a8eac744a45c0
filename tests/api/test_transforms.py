"""The calls work under torch's transforms, compiler and modes, and ignore its precision flags."""

import functools
import io

import pytest
import torch
from checks import assert_contract, assert_near, assert_same, min_matrix, sample
from torch.func import grad, hessian, jacfwd, jacrev, vmap
from torch.utils.checkpoint import checkpoint

import batchfact

# Each makes a scalar from a square X, through batchfact or through torch.linalg.
LOSSES = {
    "cholesky": lambda linalg, X: linalg.cholesky(X @ X.mT, upper=True).sin().sum(),
    "qr": lambda linalg, X: sum(x.sin().sum() for x in linalg.qr(X[..., :2])),
    "wide qr": lambda linalg, X: sum(x.sin().sum() for x in linalg.qr(X[..., :2, :])),
    "eigh": lambda linalg, X: sum(x.pow(4).sum() for x in linalg.eigh(X + X.mT)),
    "eigvalsh": lambda linalg, X: linalg.eigvalsh(X + X.mT).sin().sum(),
    "householder_product": lambda linalg, X: (
        linalg.householder_product(X, X[..., 0, :2]).sin().sum()
    ),
    "solve_triangular": lambda linalg, X: (
        linalg.solve_triangular(X, X.cos(), upper=True).sin().sum()
    ),
}
TRANSFORMS = {
    "grad": grad,
    "jacfwd": jacfwd,
    "hessian": hessian,
    "jacfwd twice": lambda f: jacfwd(jacfwd(f)),
    "jacrev twice": lambda f: jacrev(jacrev(f)),
    "jacrev of jacfwd": lambda f: jacrev(jacfwd(f)),
    "vmap of grad": lambda f: vmap(grad(f), in_dims=-3, out_dims=1),
    "grad of vmap": lambda f: grad(lambda X: vmap(f)(X).sum()),
}


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    yield
    torch.compiler.reset()


@pytest.fixture
def X(device):
    return (sample("qr", 2, 3, torch.float64) + 3 * torch.eye(3)).to(device)


def gradient(loss, X):
    X = X.detach().requires_grad_()
    return torch.autograd.grad(loss(X), X)[0]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", LOSSES)
def test_transforms_give_torchs_derivatives(name, transform, X):
    # Some of torch's own nested derivatives are NaN or wrong, so its Hessian checks all of ours.
    oracle = "hessian" if transform.startswith("jac") and " " in transform else transform
    ours = TRANSFORMS[transform](lambda x: LOSSES[name](batchfact, x))(X)
    torch.testing.assert_close(ours, TRANSFORMS[oracle](lambda x: LOSSES[name](torch.linalg, x))(X))


@pytest.mark.parametrize("name", LOSSES)
def test_one_graph_holds_the_call_and_its_gradient(name, X):
    def loss(x):
        return LOSSES[name](batchfact, x)

    expected = gradient(loss, X)
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(gradient(compiled, X), expected)
    torch.testing.assert_close(
        torch.compile(grad(loss), backend="aot_eager", fullgraph=True)(X), expected
    )
    torch.testing.assert_close(
        gradient(lambda x: checkpoint(loss, x, use_reentrant=False), X), expected
    )


def exported(module, X, file):
    torch.export.save(torch.export.export(module, (X,)), file)
    file.seek(0)
    return torch.export.load(file).module()


def traced(module, X, file):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no TorchScript")
    torch.jit.save(torch.jit.trace(module, X), file)
    file.seek(0)
    return torch.jit.load(file)


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:Converting a tensor")
@pytest.mark.parametrize("saved_and_loaded", [exported, traced])
def test_programs_can_be_saved(saved_and_loaded, X):
    class Factor(torch.nn.Module):
        def forward(self, x):
            return batchfact.cholesky(x @ x.mT) + batchfact.symmetric.sqrtm(x @ x.mT)

    program = saved_and_loaded(Factor(), X, io.BytesIO())
    assert torch.equal(program(2 * X), Factor()(2 * X))
    expected = gradient(lambda x: Factor()(x).sum(), X)
    torch.testing.assert_close(gradient(lambda x: program(x).sum(), X), expected)


@pytest.mark.parametrize("p", [0.5, -0.5, 1, 2, 3, -1, -2])
def test_an_exported_power_has_the_same_bits(p, device):
    class Power(torch.nn.Module):
        def forward(self, A):
            return batchfact.symmetric.matrix_power(A, p, check_errors=False)

    if p == 0.5 and device.type == "cpu":
        pytest.skip("torch's square roots on a CPU are not all correctly rounded")
    A = sample("cholesky", 16, 8, torch.float64).to(device)
    assert torch.equal(torch.export.export(Power(), (A,)).module()(A), Power()(A))


def test_less_common_tracers(X):
    A = X @ X.mT
    assert torch.equal(torch.func.functionalize(batchfact.cholesky)(A), batchfact.cholesky(A))
    root = batchfact.symmetric.sqrtm
    compiled = functools.partial(torch.compile, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(root)(A.cdouble()), root(A).cdouble())
    out = (A.new_empty(2, 3), torch.empty_like(A))
    compiled(lambda x: batchfact.eigh(x, out=out)[0])(A)
    assert_same(out, batchfact.eigh(A))


def test_results_that_need_a_gradient_can_be_changed_in_place(any_device):
    A = min_matrix(3, any_device).requires_grad_()
    results = [batchfact.solve_triangular(A, A, upper=True), batchfact.cholesky_solve(A, A)]
    for result in (*results, *batchfact.eigh(A), *batchfact.qr(A), batchfact.cholesky(A)):
        expected = result + 1
        assert torch.equal(result.add_(1), expected)


def test_eigenvalues_alone_have_a_gradient_where_they_repeat(device):
    identity = torch.eye(3, device=device)
    assert torch.equal(gradient(lambda A: batchfact.eigh(A).eigenvalues.sum(), identity), identity)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (batchfact.geqrf, "no derivative"),
        (lambda X: batchfact.qr(X, "r")[::-1], "mode 'r'"),
        (lambda X: batchfact.qr(X[..., :2], "complete"), "more rows than columns"),
    ],
)
def test_what_torch_cannot_differentiate_raises_only_when_asked(call, words, X):
    result = call(X.requires_grad_())[0]
    with pytest.raises(RuntimeError, match=words):
        result.sum().backward()


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["cholesky_ex", "qr", "eigh"])
def test_half_input_gives_float32_and_a_half_gradient(name, half, any_device):
    A = (sample("cholesky", 2, 13, device=any_device) + torch.eye(13, device=any_device)).to(half)
    call = getattr(batchfact, name)
    assert_same(call(A), call(A.float()))
    assert call(A)[0].dtype == torch.float32
    assert gradient(lambda x: call(x)[0].sum(), A).dtype == half


@pytest.mark.parametrize("name", ["cholesky", "qr", "eigh"])
def test_autocast_and_precision_flags_leave_results_and_gradients_alone(name, device, monkeypatch):
    A = sample("cholesky", 2, 70, device=device)

    def run():
        x = A.detach().requires_grad_()
        results = getattr(batchfact, name)(x)
        results = (results,) if torch.is_tensor(results) else results
        return *results, torch.autograd.grad(results[-1], x, A.cos())[0]

    expected = run()
    with torch.autocast(device.type, torch.bfloat16):
        assert_same(run(), expected)
    with torch.inference_mode():
        results = getattr(batchfact, name)(A)
    assert_contract(name, A, [results] if name == "cholesky" else results)

    def rounding_matmul(x, y):
        return torch.matmul(
            *(z.bfloat16().float() if z.dtype == torch.float32 else z for z in (x, y))
        )

    monkeypatch.setattr(torch.Tensor, "__matmul__", rounding_matmul)  # a CPU may ignore the flag
    torch.set_float32_matmul_precision("medium")
    try:
        *results, slope = run()
    finally:
        torch.set_float32_matmul_precision("highest")
    assert_same(results, expected[:-1])
    assert_near(slope, expected[-1], eps=300)
