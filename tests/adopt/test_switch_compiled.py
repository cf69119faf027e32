"""What torch.compile makes of torch's pooling under `enable`.

Most tests stop at the graphs that Inductor would generate code for, and run those.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from support import channels_last, distinct, with_gradient
from support.switching import assert_same
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor.compile_fx import compile_fx
from torch._inductor.virtualized import V
from torch._subclasses import FakeTensorMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import torchpool
import torchpool.functional as P
from torchpool._export import inductor

pytestmark = pytest.mark.integration
aten = torch.ops.aten


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    with (
        torch._functorch.config.patch(enable_autograd_cache=False),
        torch._inductor.config.patch(pattern_matcher=False),  # Its patterns take seconds to load.
    ):
        yield


class Compiled:
    """`ours` gathers our operators from the graphs that run."""

    def __init__(self, function, **options):
        self.ours, self.compilations = set(), 0
        self.call = torch.compile(function, backend=self.backend, **{"fullgraph": True} | options)

    def backend(self, graph, inputs):
        self.compilations += 1
        return compile_fx(graph, inputs, inner_compile=self.inner)

    def inner(self, graph, inputs, **options):
        def run(*inputs):
            targets = [str(n.target) for m in graph.modules() for n in m.graph.nodes]
            self.ours |= {name.split(".")[1] for name in targets if name.startswith("torchpool.")}
            return graph(*inputs)

        return make_boxed_func(run)

    def kept(self, *inputs):
        self.ours = set()
        self.call(*inputs)
        return self.ours


def spread(x):
    return F.max_pool2d(x, 7, 1, 3)


MAXIMA, AVERAGES = {"_max_pool_with_taps", "_scatter_taps"}, {"_avg_pool", "_avg_pool_transpose"}
SPELLINGS = {
    "layer": (torch.nn.MaxPool2d(3, 2, 1, ceil_mode=True), MAXIMA),
    "1d": (lambda x: torch.max_pool1d(x[0], 3, 1, dilation=2), MAXIMA),
    "aten": (lambda x: aten.max_pool2d_with_indices.default(x, [6], [], [2])[0], MAXIMA),
    "keywords": (
        lambda x: aten.avg_pool2d(x, kernel_size=3, stride=1, divisor_override=2),
        AVERAGES,
    ),
    "lp": (lambda x: F.lp_pool1d(x[0], 2, 3, 1), AVERAGES),
    "area": (lambda x: F.interpolate(x, (5, 4), mode="area"), AVERAGES),
    "response norm": (lambda x: F.local_response_norm(x, 3), AVERAGES),
    "adaptive": (lambda x: F.adaptive_max_pool3d(x, (2, None, 4)), MAXIMA),
    "checkpoint": (lambda x: checkpoint(spread, x, use_reentrant=False), MAXIMA),
    "vmap": (torch.vmap(spread), MAXIMA),
    "ours": (lambda x: F.avg_pool2d(P.avg_pool2d(x, 2), 2), {"_avg_pool_transpose"}),
    "global": (lambda x: F.adaptive_max_pool2d(x, 1) + F.adaptive_avg_pool2d(x, 1), set()),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_is_reached(name):
    (pool, kept), x = SPELLINGS[name], distinct(2, 3, 9, 11)
    expected, compiled = with_gradient(pool, x), Compiled(pool)
    with torchpool.enable():
        assert_same(with_gradient(compiled.call, x), expected)
    assert compiled.ours == kept


@pytest.mark.parametrize(
    "x",
    [
        channels_last(distinct(2, 3, 4, 7, 6)),
        channels_last(distinct(2, 1, 4, 7, 6)),
        distinct(2, 3, 4, 6, 7).transpose(-1, -2).bfloat16(),
    ],
    ids=["channels-last", "one channel", "transposed"],
)
def test_strides_and_types_stay(x):
    def pools(x):
        plane, row = x[:, :, 0], x[:, :, 0, 0]
        return (
            *F.max_pool3d(x, 3, 1, return_indices=True),
            F.avg_pool3d(x, 3, 1),
            *F.max_pool2d(plane, 6, return_indices=True),
            F.avg_pool2d(plane, 6, 1, 3),
            F.max_pool1d(row, 3, 1),
        )

    compiled = Compiled(pools)
    with torch.autocast("cpu"):
        expected = Compiled(lambda x: pools(x)).call(x)
        with torchpool.enable():
            assert_same(compiled.call(x), expected)
    assert "_avg_pool" in compiled.ours


def test_one_graph_serves_all_sizes():
    def pools(x):
        return F.adaptive_avg_pool2d(F.avg_pool2d(spread(x), 3, 1), (3, x.shape[-1] // 3))

    compiled = Compiled(pools, dynamic=True)
    for x in (distinct(2, 3, 12, 15), distinct(4, 5, 17, 22)):
        expected = with_gradient(pools, x)
        with torchpool.enable():
            assert_same(with_gradient(compiled.call, x), expected)
    assert (compiled.ours, compiled.compilations) == (MAXIMA | AVERAGES, 1)


def test_code_follows_the_switch_on_any_thread():
    compiled, x = Compiled(spread), distinct(1, 2, 8, 8)
    with ThreadPoolExecutor(1) as thread:
        for devices in ([], "cpu", "cuda") * 2:
            with torchpool.enable(devices=devices):
                kept = thread.submit(compiled.kept, x).result()
            assert kept == ({"_max_pool"} if devices == "cpu" else set())
    assert compiled.compilations == 3


def test_code_without_pooling_is_compiled_once():
    compiled, x = Compiled(lambda x: x + 1), torch.ones(2)
    compiled.call(x)
    with torchpool.enable():
        compiled.call(x)
    assert compiled.compilations == 1


def test_inference_mode_and_the_switch_inside_compiled_code():
    def program(x):
        with torchpool.enable():
            return spread(x + 1)

    x = distinct(1, 2, 8, 8)
    with torch.inference_mode():
        with torchpool.enable():
            assert Compiled(spread).kept(x) == {"_max_pool"}
        assert_same(Compiled(program, fullgraph=False).call(x), spread(x + 1))
    assert not torchpool.is_enabled()


@pytest.mark.parametrize(
    ("pool", "x"),
    [
        (lambda x: F.avg_pool2d(x, 6, 1), torch.ones(1, 1, 8, 8, dtype=torch.int64)),
        (lambda x: F.avg_pool2d(x, 6, 1, divisor_override=-2), distinct(1, 1, 8, 8)),
        (spread, TwoTensor(distinct(1, 1, 8, 8), distinct(1, 1, 8, 8))),
        (spread, distinct(0, 1, 8, 8)),
        (torch.func.grad(lambda x: spread(x).sum()), distinct(1, 1, 8, 8)),
    ],
    ids=["integers", "negative divisor", "subclass", "empty", "grad"],
)
def test_unusual_calls_give_what_they_did(pool, x):
    expected = pool(x)
    with torchpool.enable():
        assert_same(Compiled(pool).call(x), expected)


def test_a_type_that_we_lack_is_left_to_inductor():
    class Traced(Compiled):
        def inner(self, graph, inputs, **options):
            codes.append(graph.code)
            return make_boxed_func(lambda x: [x])

    codes = []
    with torchpool.enable():
        Traced(lambda x: F.avg_pool2d(x, 3, 1, 1)).call(torch.ones(1, 4, 4).to(torch.float8_e5m2))
    assert "aten.avg_pool2d" in codes[0]


def test_a_users_pass_sees_torchs_pooling():
    def widen(graph):
        [node] = graph.find_nodes(op="call_function", target=F.max_pool2d)
        node.args = node.args[0], 9, 1, 4

    compiled, x = Compiled(spread), distinct(1, 2, 9, 9)
    with torchpool.enable(), torch._inductor.config.patch(pre_grad_custom_pass=widen):
        assert_same(compiled.call(x), F.max_pool2d(x, 9, 1, 4))
    assert compiled.ours == {"_max_pool"}


def test_what_is_compiled_ahead_of_time_stays_free_of_ours():
    class AheadOfTime(Compiled):
        def backend(self, graph, inputs):
            with V.set_aot_compilation(True):
                compile_fx(graph, inputs, inner_compile=lambda g, *_, **__: codes.append(g.code))
            return graph

    codes, x = [], distinct(1, 2, 8, 8)
    with torchpool.enable():
        AheadOfTime(spread).call(x)
        program = torch.export.export(torch.nn.MaxPool2d(7), (x,), strict=True)
        codes.append(program.run_decompositions().graph_module.code)
    assert [("aten.max_pool2d" in code, "torchpool" in code) for code in codes] == [
        (True, False)
    ] * 2


def test_a_gpu_gives_up_only_what_inductor_cannot_unroll():
    with FakeTensorMode():
        x = torch.empty(2, 3, 20, 20, device="cuda")
    calls = (False, [5]), (False, [6]), (False, [2, 13]), (True, [7, 7])
    assert [inductor.takes_from_torch(x, 2, *call) for call in calls] == [False, True, True, False]


FRESH_PROCESS = """
import sys, torch, torchpool
from torch.autograd.profiler import profile

def run():
    # Large, so that Inductor has no C++ to compile.
    pool = torch.compile(lambda x: torch.nn.functional.avg_pool2d(x, 7, 1), fullgraph=True)
    pool(x := torch.ones(1, 1, 8, 8))
    with profile(use_kineto=False) as profiler:
        pool(x)
    print(*[e.name for e in profiler.function_events if "avg_pool" in e.name][:1], end=" ")

for step in sys.argv[1:]:
    exec(step)
print(torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])
"""


@pytest.mark.slow
def test_no_cache_serves_the_other_state(tmp_path, monkeypatch):
    def run(*steps):
        return subprocess.check_output([sys.executable, "-c", FRESH_PROCESS, *steps], text=True)

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    on, off = "torchpool.enable()", "torchpool.disable()"
    stock, ours = "aten::avg_pool2d", "torchpool::_avg_pool"
    assert run("run()", on, "run()").split() == [stock, ours, "0"]
    assert run(on, off, "run()", on, "run()").split() == [stock, ours, "2"]
