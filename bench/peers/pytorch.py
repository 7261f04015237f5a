"""PyTorch, on the CPU or a GPU."""

import itertools
import math
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from peers import Problem, Setting, output_elements
from timing import Trial

GATHERS_AHEAD = 16  # the most runs in a sample on tenon's side


def versions() -> dict[str, str]:
    found = {"PyTorch": str(torch.__version__)}
    if torch.cuda.is_initialized():
        found |= {"PyTorch's CUDA": str(torch.version.cuda), "PyTorch's cuDNN": str(torch.backends.cudnn.version())}
    return found


def configure(setting: Setting) -> None:
    torch.manual_seed(1)
    torch.set_num_threads(setting.threads)
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    if setting.device != "cpu":
        torch.cuda.set_device(torch.device(setting.device).index or 0)


def trial(setting: Setting, run: Callable[[int], object]) -> Trial:
    return Trial(run) if setting.device == "cpu" else Trial(run, torch.cuda.synchronize)


def uniform(setting: Setting, dtype: str, *shape: int, bound: float = 1) -> torch.Tensor:
    if dtype == "int8":
        return torch.randint(-127, 128, shape, dtype=torch.int8, device=setting.device)
    return torch.empty(shape, dtype=getattr(torch, dtype), device=setting.device).uniform_(-bound, bound)


def weight_bound(inputs: int) -> float:
    return 3 / math.sqrt(inputs)


def compile_if(compiled: bool, function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, fullgraph=True, dynamic=False) if compiled else function


def graph_if(graph: bool, step: Callable[[], object]) -> Callable[[], object]:
    """Returns the replay of step as a CUDA graph. The caller keeps step's tensors alive."""
    if not graph:
        return step
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # Compiling, tuning and lazy set-up cannot happen during a capture.
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    recording = torch.cuda.CUDAGraph()
    with torch.cuda.graph(recording, stream=stream):
        result = step()

    def replay(_alive: object = step) -> object:
        recording.replay()
        return result

    return replay


def training_trial(setting: Setting, optimizer: torch.optim.Optimizer, loss_of: Callable[[], torch.Tensor]) -> Trial:
    """A run is one step of the optimiser, which a GPU replays as a graph."""

    def step() -> torch.Tensor:
        optimizer.zero_grad(set_to_none=True)
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss.detach()

    replay = graph_if(setting.device != "cpu", step)
    return trial(setting, lambda _: replay())


def rotate(setting: Setting, p: Problem, prepare: Callable[[], Callable[[], object]]) -> Trial:
    """Replays the work on every set of inputs in one graph, as tenon's side does, or calls it where the row has one set."""
    works = [prepare() for _ in range(max(p["copies"], 1))]

    def each() -> None:
        for work in works:
            work()

    run = graph_if(True, each) if p["copies"] else works[0]
    result = trial(setting, lambda _: run())
    result.repeats = len(works)
    return result


def product_operands(setting: Setting, p: Problem) -> tuple[torch.Tensor, torch.Tensor]:
    a, bound = uniform(setting, p["type"], p["m"], p["k"]), weight_bound(p["k"])
    if p["transpose_b"]:
        return a, uniform(setting, p["type"], p["n"], p["k"], bound=bound).t()
    return a, uniform(setting, p["type"], p["k"], p["n"], bound=bound)


def product(setting: Setting, p: Problem) -> Trial:
    a, b = product_operands(setting, p)
    multiply = torch._int_mm if p["type"] == "int8" else torch.mm
    c = multiply(a, b)
    return trial(setting, lambda _: multiply(a, b, out=c))


def replayed_product(setting: Setting, p: Problem) -> Trial:
    return rotate(setting, p, lambda: partial(torch.mm, *product_operands(setting, p)))


def packed_linear(setting: Setting, p: Problem) -> Trial:
    """MKL's packed product, which is what freezing a compiled model gives a float32 layer."""
    x, b = product_operands(setting, p)
    w, rows = b.t().contiguous(), p["m"]
    packed = torch.ops.mkl._mkl_reorder_linear_weight(w, rows)
    linear = torch.ops.mkl._mkl_linear.default
    return trial(setting, lambda _: linear(x, packed, w, None, rows))


def linear_gelu(setting: Setting, p: Problem, fused: bool = False) -> Trial:
    sets = [(uniform(setting, p["type"], p["n"]), *product_operands(setting, p)) for _ in range(p["copies"])]
    if fused:  # On a GPU this is cuBLASLt's epilogue, which has the tanh form.
        return trial(setting, lambda turn: torch._addmm_activation(*sets[turn % len(sets)], use_gelu=True))
    return trial(setting, lambda turn: functional.gelu(torch.addmm(*sets[turn % len(sets)]), approximate="tanh"))


def dispatch(setting: Setting, p: Problem) -> Trial:
    x, y, add = uniform(setting, "float32", p["len"]), uniform(setting, "float32", p["len"]), torch.add
    return trial(setting, lambda _: add(x, y))


def copy(setting: Setting, p: Problem) -> Trial:
    source = uniform(setting, "float32", output_elements(p))
    target = torch.ones_like(source)
    return trial(setting, lambda _: target.copy_(source))


def range_shift(x: torch.Tensor) -> torch.Tensor:
    return functional.silu(x) - 0.5


def gate(setting: Setting, p: Problem, compiled: bool = False, reuse: bool = False) -> Trial:
    x = uniform(setting, "float32", p["len"], bound=8)
    if reuse:
        y = torch.ones_like(x)
        return trial(setting, lambda _: torch.ops.aten.silu.out(x, out=y).sub_(0.5))
    function = compile_if(compiled, range_shift)
    return trial(setting, lambda _: function(x))


def tanh_chain(x: torch.Tensor, y: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
    return torch.tanh(1.5 * x + 0.25) * y + z


def chain(setting: Setting, p: Problem, compiled: bool = False) -> Trial:
    inputs, function = [uniform(setting, "float32", p["len"], bound=bound) for bound in (2, 1, 1)], compile_if(compiled, tanh_chain)
    return trial(setting, lambda _: function(*inputs))


def first_call(setting: Setting, p: Problem, compiled: bool = False) -> Trial:
    """The compiler is warm by the time that anything is timed, and each run has a constant that no cache has seen."""
    inputs = [uniform(setting, "float32", p["len"], bound=bound) for bound in (2, 1, 1)]

    def run(_: int) -> object:
        constant = random.random()
        torch.compiler.reset()
        return compile_if(compiled, lambda *x: tanh_chain(*x) + constant)(*inputs)

    return trial(setting, run)


def gather_operands(setting: Setting, p: Problem) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, int]:
    """Returns the data, the indices, a tensor like the result, and the axis, with no axis of size 1 to slow PyTorch."""
    u = torch.rand(p["count"], dtype=torch.float64, device=setting.device)
    indices = (u ** (8 if p["skewed"] else 1) * p["length"]).long()
    outer, block = ([p[name]] if p[name] > 1 else [] for name in ("outer", "block"))
    data, result = (uniform(setting, "float32", *outer, p[name], *block) for name in ("length", "count"))
    return data, indices, result, len(outer)


def spread(indices: torch.Tensor, result: torch.Tensor, axis: int) -> torch.Tensor:
    return indices.view([-1 if i == axis else 1 for i in range(result.dim())]).expand_as(result)


def gather(setting: Setting, p: Problem, way: str = "select") -> Trial:
    data, indices, y, axis = gather_operands(setting, p)
    subscript, everywhere = (slice(None),) * axis + (indices,), spread(indices, y, axis)
    ways: dict[str, Callable[[int], object]] = {
        "select": lambda _: torch.index_select(data, axis, indices, out=y),
        "index": lambda _: data[subscript],
        "gather": lambda _: torch.gather(data, axis, everywhere, out=y),
    }
    return trial(setting, ways[way])


def gather_grad(setting: Setting, p: Problem, way: str = "add") -> Trial:
    gradient, indices, dy, axis = gather_operands(setting, p)
    everywhere = spread(indices, dy, axis)
    start = gradient.zero_().detach if p["accumulate"] else gradient.zero_
    ways: dict[str, Callable[[int], object]] = {
        "add": lambda _: start().index_add_(axis, indices, dy),
        "scatter": lambda _: start().scatter_add_(axis, everywhere, dy),
        "embedding": lambda _: torch.ops.aten.embedding_dense_backward(dy, indices, p["length"], -1, False),
    }
    result = trial(setting, ways[way])
    result.most_runs = GATHERS_AHEAD
    return result


def two_layers(x: torch.Tensor, w1: torch.Tensor, b1: torch.Tensor, w2: torch.Tensor, b2: torch.Tensor) -> torch.Tensor:
    return functional.linear(functional.gelu(functional.linear(x, w1, b1), approximate="tanh"), w2, b2)


def mlp(setting: Setting, p: Problem, graph: bool = False, compiled: bool = False) -> Trial:
    def parameter(*shape: int, bound: float = 1) -> torch.Tensor:
        return uniform(setting, p["type"], *shape, bound=bound).requires_grad_()

    rows, width, hidden = p["rows"], p["width"], p["hidden"]
    first = parameter(hidden, width, bound=weight_bound(width)), parameter(hidden)
    second = parameter(width, hidden, bound=weight_bound(hidden)), parameter(width)
    forward = compile_if(compiled, two_layers)

    def step(x: torch.Tensor, dy: torch.Tensor) -> object:
        return torch.autograd.grad(forward(x, *first, *second), (x, *first, *second), dy)

    inputs = [(parameter(rows, width), uniform(setting, p["type"], rows, width)) for _ in range(p["copies"])]
    steps = [graph_if(graph, partial(step, x, dy)) for x, dy in inputs]
    return trial(setting, lambda turn: steps[turn % len(steps)]())


def digits(setting: Setting, p: Problem, graph: bool = False, compiled: bool = False) -> Trial:
    side, batch, device, nn = p["side"], p["batch"], setting.device, torch.nn
    conv1, conv2 = nn.Conv2d(1, 32, 3, padding=1), nn.Conv2d(32, 64, 3, padding=1)
    fc1, fc2 = nn.Linear(64 * (side // 4) ** 2, 128), nn.Linear(128, 10)
    layers = nn.ModuleList([conv1, conv2, fc1, fc2]).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(layers.parameters(), lr=1e-3, fused=True, capturable=graph)
    pixels, labels = torch.rand(p["images"], side, side, 1, device=device), torch.randint(10, (p["images"],), device=device)
    batches = itertools.cycle(torch.randperm(p["images"], device=device).split(batch)[: p["images"] // batch])
    indices = next(batches).clone()

    def forward(indices: torch.Tensor) -> torch.Tensor:
        x = pixels.index_select(0, indices).permute(0, 3, 1, 2)
        x = functional.max_pool2d(functional.relu(conv1(x), inplace=True), 2)
        x = functional.max_pool2d(functional.relu(conv2(x), inplace=True), 2)
        return functional.cross_entropy(fc2(range_shift(fc1(x.flatten(1)))), labels.index_select(0, indices))

    loss_of = compile_if(compiled, forward)

    def step() -> torch.Tensor:
        optimizer.zero_grad(set_to_none=True)
        loss = loss_of(indices)
        loss.backward()
        optimizer.step()
        return loss.detach()

    replay = graph_if(graph, step)

    def run(_: int) -> object:
        indices.copy_(next(batches))
        return replay()

    return trial(setting, run)
