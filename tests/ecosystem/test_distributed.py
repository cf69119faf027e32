"""Two gloo processes on this machine get what one process gets."""

import copy
import datetime
import sys

import torch
import torch.distributed as dist
from support import OPERATIONS, distinct, values_of, weights_like, with_gradient
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.testing import assert_close

import torchpool
import torchpool.functional as P

PROCESSES = 2


def train(model, images):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(images).square().mean().backward()
        optimizer.step()
    return list(model.parameters())


def check_training(mesh):
    layers = nn.Conv2d(2, 4, 3), nn.MaxPool2d(3, 2, 1), nn.Conv2d(4, 4, 1), nn.AvgPool2d(2, 1)
    stock, images = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1)), torch.randn(4, 2, 9, 9)
    ours, part = torchpool.convert(copy.deepcopy(stock)), images.chunk(PROCESSES)[mesh.get_rank()]
    expected = train(stock, images)
    assert_close(train(nn.parallel.DistributedDataParallel(copy.deepcopy(ours)), part), expected)
    assert_close([p.full_tensor() for p in train(fully_shard(ours, mesh=mesh), part)], expected)


def check_sharded(operation, x, mesh, dim):
    expected, expected_grad = with_gradient(operation, x)
    weights = weights_like(values_of(expected))
    sharded = distribute_tensor(x, mesh, [Shard(dim)])
    weights = distribute_tensor(weights, mesh, values_of(operation(sharded)).placements)
    with CommDebugMode() as communication:
        result, grad = with_gradient(operation, sharded, weights)
    assert_close(values_of(result).full_tensor(), values_of(expected))
    assert_close(grad.full_tensor(), expected_grad)
    return communication.get_total_counts()


def check_dtensors(mesh):
    x = distinct(3, 4, 6, 7)  # The batch does not divide evenly.
    for name, operation in OPERATIONS.items():
        for dim in (0, 1):
            if (name, dim) != ("max_3d_layout", 1):
                assert check_sharded(operation, x, mesh, dim) == 0, (name, dim)
    assert check_sharded(OPERATIONS["max"], x, mesh, 2) > 0
    assert check_sharded(lambda x: P.global_avg_pool2d(x, mask=x[:, :1] > 0), x, mesh, 0) == 0
    # These differ only in arguments that DTensor's cache ignores by default.
    for strides in [(1, 1, 2, 2), (1, 1, 3, 1)]:
        check_sharded(lambda x, s=strides: P.dilate(x, s), x, mesh, 0)
    for width in (6, 7):
        check_sharded(lambda x: P.avg_pool2d(x, 2), x[..., :width], mesh, 0)


def check_dynamic_compile(mesh):
    def pool(x):
        return P.dilate(P.max_pool2d(P.avg_pool2d(x, 2), 2, 2, "same"), (1, 1, 2, 1))

    x = distinct(4, 3, 10, 13)
    compiled = torch.compile(pool, backend="aot_eager", dynamic=True, fullgraph=True)
    sharded = distribute_tensor(x, mesh, [Shard(0)]).requires_grad_()
    compiled(sharded).square().sum().backward()
    assert_close(sharded.grad.full_tensor(), with_gradient(pool, x, 2 * pool(x))[1])


def worker(rank, rendezvous):
    timeout = datetime.timedelta(minutes=3)
    dist.init_process_group("gloo", f"file://{rendezvous}", timeout, PROCESSES, rank)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (PROCESSES,))
    check_training(mesh)
    check_dtensors(mesh)
    check_dynamic_compile(mesh)
    dist.destroy_process_group()


def test_ddp_fsdp_and_dtensor(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.spawn(worker, (tmp_path / "rendezvous",), PROCESSES)
