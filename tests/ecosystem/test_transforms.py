"""torch.func and its relatives, against the same transform of torch's own pooling."""

import pytest
import torch
import torch.nn.functional as F
from support import OPERATIONS, assert_equal, channels_last, distinct, values_of, with_gradient
from torch import func
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.autograd.functional import hessian, jacobian
from torch.testing import assert_close

import torchpool.functional as P


def loss_with(module):
    """A scalar of a (1, 2, 4, 4) tensor that runs through every operator."""

    def loss(x):
        values, indices = module.max_pool2d(x.sin(), 2, return_indices=True)
        spread = module.max_unpool2d(values**2, indices, 2) + x
        if module is P:
            dilated = P.dilate(spread, (1, 1, 1, 2), 1)
        else:
            dilated = torch.stack([spread, torch.ones_like(spread)], -1).flatten(-2)[..., :-1]
        smooth = module.avg_pool2d(dilated**2, 3, 1, 1, count_include_pad=False)
        return (module.max_pool2d(smooth, 2, 1) ** 3).sum()

    return loss


def dual_tensors(loss, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(loss(forward_ad.make_dual(x, x.cos()))).tangent


def gradient_penalty(loss, x):
    x = x.detach().requires_grad_()
    (grad,) = torch.autograd.grad(loss(x), x, create_graph=True)
    return torch.autograd.grad(grad.square().sum(), x)


def vectorized_jacobian_penalty(loss, x):
    x = x.detach().requires_grad_()
    grad = jacobian(loss, x, create_graph=True, vectorize=True)
    return torch.autograd.grad(grad.square().sum(), x)


def no_grad_inside(loss, x):
    return func.grad(lambda x: func.grad(lambda y: (y * torch.no_grad()(loss)(y)).sum())(x).sum())(
        x
    )


def batch(x):
    return torch.stack([x, -x, x.flip(-1)])


TRANSFORMS = {
    "grad": lambda f, x: func.grad(f)(x),
    "vjp": lambda f, x: func.vjp(f, x)[1](x.new_ones(())),
    "jvp": lambda f, x: func.jvp(f, (x,), (x.cos(),)),
    "jacrev": lambda f, x: func.jacrev(f)(x),
    "jacfwd": lambda f, x: func.jacfwd(f)(x),
    "hessian": lambda f, x: func.hessian(f)(x),
    "jacrev_jacrev": lambda f, x: func.jacrev(func.jacrev(f))(x),
    "jacrev_jacfwd": lambda f, x: func.jacrev(func.jacfwd(f))(x),
    "jacfwd_jacfwd": lambda f, x: func.jacfwd(func.jacfwd(f))(x),
    "third_order": lambda f, x: func.jvp(func.hessian(f), (x,), (x.cos(),)),
    "per_sample_grad": lambda f, x: func.vmap(func.grad(f))(batch(x)),
    "grad_of_vmap": lambda f, x: func.grad(lambda x: func.vmap(f)(x).prod())(batch(x)),
    "backward_of_vmap": lambda f, x: with_gradient(func.vmap(f), batch(x)),
    "backward_of_grad": lambda f, x: with_gradient(func.grad(f), x),
    "backward_of_jvp": lambda f, x: with_gradient(lambda x: func.jvp(f, (x,), (x,))[1], x),
    "functionalize": lambda f, x: func.functionalize(func.grad(f))(x),
    "linearize": lambda f, x: func.linearize(f, x)[1](x.cos()),
    "vectorized_hessian": lambda f, x: hessian(f, x, vectorize=True),
    "dual_tensors": dual_tensors,
    "gradient_penalty": gradient_penalty,
    "vectorized_jacobian_penalty": vectorized_jacobian_penalty,
    "no_grad_inside": no_grad_inside,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(name, device):
    x = distinct(1, 2, 4, 4, device=device)
    assert_close(TRANSFORMS[name](loss_with(P), x), TRANSFORMS[name](loss_with(F), x))


@pytest.mark.parametrize("name", ["grad", "jvp", "per_sample_grad", "hessian", "dual_tensors"])
def test_compiled_transform(name):
    x, transform, loss = distinct(1, 2, 4, 4), TRANSFORMS[name], loss_with(P)
    torch.compiler.reset()
    compiled = torch.compile(lambda x: transform(loss, x), backend="aot_eager", fullgraph=True)
    assert_close(compiled(x), transform(loss_with(F), x))


@pytest.mark.parametrize("name", OPERATIONS)
def test_jacobians_of_each_operation(name):
    def operation(x):
        return values_of(OPERATIONS[name](x))

    x = distinct(1, 4, 5, 5)
    expected = jacobian(operation, x)
    assert_close(func.jacrev(operation)(x), expected)
    assert_close(func.jacfwd(operation)(x), expected)


@pytest.fixture
def loops_are_refused():
    """Otherwise torch loops over an operator that has no rule, and warns only on stderr."""
    torch._C._functorch._set_vmap_fallback_enabled(False)
    yield
    torch._C._functorch._set_vmap_fallback_enabled(True)


@pytest.mark.usefixtures("loops_are_refused")
@pytest.mark.parametrize("in_dim", [0, 2, -1])
@pytest.mark.parametrize("name", OPERATIONS)
def test_vmap_needs_no_loop(name, in_dim, device):
    samples = [channels_last(distinct(2, 4, 6, 7, device=device)) for _ in range(3)]
    mapped = func.vmap(OPERATIONS[name], in_dim)(torch.stack(samples, in_dim))
    for index, x in enumerate(samples):
        part = tuple(m[index] for m in mapped) if isinstance(mapped, tuple) else mapped[index]
        assert_close(part, OPERATIONS[name](x))


def test_vmap_over_only_one_operand():
    values, indices = distinct(3, 2, 4), torch.randint(2, (3, 2, 4)) + torch.arange(0, 8, 2)
    for in_dims, operands in [((0, None), (values, indices[0])), ((None, 0), (values[0], indices))]:
        expected = P.max_unpool1d(*torch.broadcast_tensors(*operands), 2)
        assert_equal(func.vmap(lambda v, i: P.max_unpool1d(v, i, 2), in_dims)(*operands), expected)


def describe(results):
    return [(t.shape, t.stride(), t.dtype) for t in (values_of(results[0]), results[1])]


@pytest.mark.parametrize("name", OPERATIONS)
def test_meta_and_fake_tensors(name):
    x = channels_last(distinct(2, 4, 6, 7))
    expected = describe(with_gradient(OPERATIONS[name], x))
    assert describe(with_gradient(OPERATIONS[name], x.to("meta"))) == expected
    with FakeTensorMode() as mode:
        assert describe(with_gradient(OPERATIONS[name], mode.from_tensor(x))) == expected


def test_tensor_subclasses_and_lazy_negation():
    class Image(torch.Tensor):
        pass

    x = distinct(2, 4, 6, 7)
    assert type(P.max_pool2d(input=x.as_subclass(Image), kernel_size=2)) is Image
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    assert_equal(P.max_pool2d(negated, 2), P.max_pool2d(-x, 2))
