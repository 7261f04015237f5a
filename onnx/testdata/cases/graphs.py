"""Small graphs with random attributes, for what the node tests leave out: old opsets, constants, and chains that fuse."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx
from case import Arrays, Case, normal, random
from onnx import helper, numpy_helper


def pick(*choices: Any) -> Any:
    return choices[random.integers(len(choices))]


def numbers(count: int, low: int, high: int) -> list[int]:
    return [int(n) for n in random.integers(low, high + 1, count)]


class Graph:
    def __init__(self) -> None:
        self.opset, self.tolerance = 21, 2e-5
        self.nodes: list[Any] = []
        self.inputs: Arrays = {}
        self.constants: Arrays = {}
        self.names = (f"v{i}" for i in itertools.count())

    def input(self, array: np.ndarray) -> str:
        self.inputs[name := next(self.names)] = array
        return name

    def name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        self.constants[name := next(self.names)] = np.asarray(value, np.float32 if isinstance(value, float) else None)
        return name

    def all(self, op: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        outputs = [next(self.names) for _ in range(count)]
        self.nodes.append(helper.make_node(op, [self.name(x) for x in inputs], outputs, **attributes))
        return outputs

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.all(op, 1, *inputs, **attributes)[0]

    def model(self, outputs: list[str]) -> Any:
        inputs = [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape) for n, a in self.inputs.items()]
        constants = [numpy_helper.from_array(a, n) for n, a in self.constants.items()]
        graph = helper.make_graph(self.nodes, "case", inputs, [helper.make_empty_tensor_value_info(n) for n in outputs], constants)
        opsets = [helper.make_opsetid("", self.opset)] + [helper.make_opsetid(d, 1) for d in {n.domain for n in self.nodes} if d]
        return onnx.shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets, ir_version=10))


def window(axes: int, size: list[int], dilated: bool = True) -> dict[str, Any]:
    if pick(False, False, True):
        return {"strides": [min(s, k) for s, k in zip(numbers(axes, 1, 2), size, strict=True)], "auto_pad": pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    pads = [min(p, k - 1) for p, k in zip(numbers(2 * axes, 0, 2), 2 * size, strict=True)]
    return {"strides": numbers(axes, 1, 3), "pads": pads} | ({"dilations": numbers(axes, 1, 2)} if dilated else {})


def tail(g: Graph, y: str, channels: int, axes: int) -> list[str]:
    """Appends some of what can fuse with a product. Now and then, a value in the middle is an output too."""
    outputs, vector = [], (channels,) + (1,) * axes
    steps: list[Callable[[str], str]] = [
        lambda y: g("Add", normal(*vector), y),
        lambda y: g("Add", y, g("Tanh", y)),
        lambda y: g("Mul", y, pick(0.5, -2.0, normal(*vector))),
        lambda y: g("Div", y, 3.0),
        lambda y: g("Sub", 1.0, y),
        lambda y: g("Mul", y, g(pick("Sigmoid", "HardSigmoid"), y)),
        lambda y: g("Clip", y, -0.5, 6.0),
        lambda y: g(pick("Relu", "LeakyRelu", "Gelu", "HardSwish", "Softplus", "Erf"), y),
        lambda y: g("Where", g("Less", y, 0.1), 0.1, y),
    ]
    for _ in range(pick(0, 1, 2, 3, 5)):
        outputs += [y] * pick(0, 0, 0, 0, 1)
        y = pick(*steps)(y)
    return [*outputs, y]


def convolution(g: Graph) -> list[str]:
    axes, groups, (inner, outer) = pick(1, 2, 2, 3), pick(1, 1, 3), numbers(2, 1, 9)
    size, x = numbers(axes, 1, 3), g.input(normal(2, groups * inner, *numbers(axes, 5, 9)))
    attributes, bias = window(axes, size) | {"group": groups}, pick([], [normal(groups * outer)])
    if pick(False, True):
        attributes["output_padding"] = [min(n, s - 1) for n, s in zip(numbers(axes, 0, 1), attributes["strides"], strict=True)]
        if "auto_pad" in attributes:
            del attributes["output_padding"]
        y = g("ConvTranspose", x, normal(groups * inner, outer, *size), *bias, **attributes)
    else:
        y, other = (g("Conv", x, normal(groups * outer, inner, *size), *bias, **attributes) for _ in "ab")
        y = pick(y, g("Add", y, other))
    if pick(False, True):
        y = g("BatchNormalization", y, *normal(3, groups * outer), abs(normal(groups * outer)) + 0.1)
    return tail(g, y, groups * outer, axes)


def product(g: Graph) -> list[str]:
    m, n, k = numbers(3, 1, 20)
    if pick(False, True):
        a, b = numbers(2, 0, 1)
        x, w = g.input(normal(*(m, k)[:: 1 - 2 * a])), normal(*(k, n)[:: 1 - 2 * b])
        y = g("Gemm", x, w, normal(*pick((n,), (m, 1), (m, n), (1,))), transA=a, transB=b, alpha=pick(1.0, 0.5), beta=pick(1.0, 2.0))
    else:
        x = g.input(normal(*pick((), (3,), (2, 3)), m, k))
        y = g("MatMul", pick(x, g("Mul", x, 0.3)), normal(*pick((), (3,)), k, n))
    return tail(g, y, n, 0)


def attention(g: Graph) -> list[str]:
    batch, (queries, keys, dim) = pick((2, 3), (4,)), numbers(3, 1, 20)
    q, k, v = g.input(normal(*batch, queries, dim)), g.input(normal(*batch, dim, keys)), g.input(normal(*pick(batch, ()), keys, 5))
    scores = g("Mul", g("MatMul", q, k), 0.3)
    hidden = random.random(pick((keys,), (queries, keys), (*batch, 1, keys))) < pick(0.3, 0.9)
    scores = pick(scores, g("Add", scores, g.input(hidden * pick(np.float32(-30), np.finfo(np.float32).min))), g("Where", hidden, -1e4, scores))
    return [g("MatMul", g("Softmax", scores), v)]


def pooling(g: Graph) -> list[str]:
    axes, op = pick(1, 2, 2, 3), pick("MaxPool", "AveragePool", "LpPool")
    size, x = numbers(axes, 1, 3), g.input(normal(2, 5, *numbers(axes, 5, 9)))
    attributes = window(axes, size) | {"kernel_shape": size}
    if "pads" in attributes:
        attributes["ceil_mode"] = pick(0, 1)
    if op == "AveragePool" and "pads" in attributes and pick(False, True):  # ONNX Runtime 1.24 miscounts padding that differs between axes.
        attributes |= {"count_include_pad": 1, "pads": [min(1, min(size) - 1)] * 2 * axes}
    return g.all(op, pick(1, 2) if op == "MaxPool" else 1, x, **attributes)


def resize(g: Graph) -> list[str]:
    g.opset, sides = pick(9, 10, 13, 19), numbers(2, 3, 9)
    x, scales = g.input(normal(2, 3, *sides)), np.array([1, 1, pick(1.5, 2, 3), pick(1, 2, 2.5)], np.float32)
    if g.opset < 11:
        return [g("Upsample" if g.opset == 9 else "Resize", x, scales, mode=pick("nearest", "linear"))]
    mapping = pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    target = pick([np.floor(scales)], ["", [2, 3, *numbers(2, 2, 14)]])
    rounding = pick("floor", "round_prefer_floor")
    return [g("Resize", x, "", *target, mode=pick("nearest", "linear", "cubic"), coordinate_transformation_mode=mapping, nearest_mode=rounding)]


def resize_by_fractions(g: Graph) -> list[str]:
    """Scales that leave a fraction of a position over, in every coordinate mode."""
    g.opset, mapping = 19, pick("half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners", "pytorch_half_pixel", "tf_crop_and_resize")
    x, scales = g.input(normal(1, 2, *numbers(2, 4, 9))), np.array([1, 1, pick(0.3, 0.6, 1.3), pick(0.75, 1.7, 2.5)], np.float32)
    region = np.array([0, 0, 0.25, -0.125, 1, 1, 0.75, 1.25], np.float32) if mapping == "tf_crop_and_resize" else ""
    return [g("Resize", x, region, scales, mode=pick("linear", "cubic"), coordinate_transformation_mode=mapping, extrapolation_value=7.0)]


def attention_node(g: Graph) -> list[str]:
    g.opset, (batch, groups, sharing, queries, keys, dim) = 25, numbers(6, 1, 4)
    past, attributes = pick(0, 3), {"is_causal": pick(0, 1), "softcap": pick(0.0, 1.5), "left_window_size": pick(-1, 0, 2)}
    shape = (*pick((), (batch, 1)), queries, past + keys)
    inputs = [g.input(normal(batch, heads, tokens, dim)) for heads, tokens in [(groups * sharing, queries), (groups, keys), (groups, keys)]]
    inputs.append(pick("", normal(*shape), random.random(shape) < 0.6))
    if past:
        return g.all("Attention", 3, *inputs, *normal(2, batch, groups, past, dim), **attributes)
    return [g("Attention", *inputs, "", "", pick("", g.input(np.array(numbers(batch, 0, keys)))), right_window_size=pick(-1, 1), **attributes)]


def recurrent(g: Graph) -> list[str]:
    (op, gates), direction = pick(("RNN", 1), ("GRU", 3), ("LSTM", 4)), pick("forward", "reverse", "bidirectional")
    sides, (steps, batch, width, hidden) = 1 + (direction == "bidirectional"), numbers(4, 1, 6)
    lengths = pick("", g.input(np.array(numbers(batch, 1, steps), np.int32)))
    weights = [normal(sides, gates * hidden, width) / 2, normal(sides, gates * hidden, hidden) / 2, pick("", normal(sides, 2 * gates * hidden))]
    inputs = [g.input(normal(steps, batch, width)), *weights, lengths, pick("", g.input(normal(sides, batch, hidden)))]
    attributes = {"direction": direction, "hidden_size": hidden} | pick({}, {"clip": 0.7})
    if op == "LSTM":
        inputs += [pick("", g.input(normal(sides, batch, hidden))), pick("", normal(sides, 3 * hidden))]
    if op == "GRU":
        attributes["linear_before_reset"] = pick(0, 1)
    return g.all(op, 2 + (op == "LSTM"), *inputs, **attributes)


def quantised(g: Graph) -> list[str]:
    """One layer, as two can round a tie apart and spread it. The scales are powers of 2, so floats are exact too."""
    code, channels, g.tolerance = pick(np.uint8, np.int8), pick(3, 8, 20), 0
    zero, scale = code(pick(0, 7, 100)), np.float32(1 / 16)
    x = g("DequantizeLinear", g("QuantizeLinear", g.input(4 * normal(2, channels, 7, 6)), scale, zero), scale, zero)
    scales = np.exp2(-np.array(numbers(channels, 6, 8), np.float32))[pick(0, slice(None))]

    def weights(axis: int, *shape: int) -> str:
        code = pick(np.uint8, np.int8)
        zeros = np.full(scales.shape, 128 if code is np.uint8 else pick(0, 3), code)
        return g("DequantizeLinear", random.integers(256, size=shape).astype(code), scales, zeros, axis=axis)

    if pick(False, True):
        groups, bias = pick(1, channels), g("DequantizeLinear", np.array(numbers(channels, -999, 999), np.int32), scale * scales, axis=0)
        y = g("Conv", x, weights(0, channels, channels // groups, 3, 2), *pick([], [bias]), group=groups, **window(2, [3, 2]))
    elif pick(False, True):
        y = g("Gemm", g("Reshape", x, [-1, 6]), weights(0, channels, 6), transB=1)
    else:
        y = g("MatMul", x, weights(1, 6, channels))
    y = pick(y, g("Relu", y))
    return [pick(y, g("QuantizeLinear", y, np.float32(0.5), zero))]


def dynamic(g: Graph) -> list[str]:
    codes, scale, zero = g.all("DynamicQuantizeLinear", 3, g.input(normal(2, 5, 7, 9)))
    if pick(False, True):
        sums = g("ConvInteger", codes, random.integers(256, size=(4, 5, 3, 3), dtype=np.uint8), zero, np.uint8(120), pads=[1] * 4)
    else:
        code = pick(np.uint8, np.int8)
        sums = g("MatMulInteger", codes, random.integers(100, size=(9, 6)).astype(code), zero, pick(code(0), np.arange(6, dtype=code)))
    return [g("Mul", g("Cast", sums, to=onnx.TensorProto.FLOAT), scale)]


def old_opset(g: Graph) -> list[str]:
    g.opset, x = pick(7, 9), g.input(normal(2, 3, 4, 5))
    return [
        *(g(op, x, axis=pick(0, 1, 2, 3)) for op in ("Softmax", "LogSoftmax", "Hardmax")),
        *g.all("Split", 2, x, axis=3, split=[2, 3]),
        *g.all("TopK", 2, x, k=2, axis=pick(1, 3)),
        g("Clip", x, min=-0.5),
        g("Pad", x, pads=[0, 0, 1, 2, 0, 0, 2, 0], mode=pick("constant", "edge", "reflect"), value=1.5),
        g("Slice", x, starts=[1, -3], ends=[99, -1], axes=[1, 3]),
        g("Squeeze", g("Unsqueeze", g("ReduceSum", x, axes=[1]), axes=[0, 5]), axes=[2]),
        g("LRN", x, size=3, alpha=0.5),
    ]


def indexing(g: Graph) -> list[str]:
    x = g("Transpose", g.input(normal(4, 5, 3, 6)), perm=[0, 2, 1, 3])
    places = g.input(random.integers(-3, 3, (4, 2, 5, 6)))
    return [
        g("Slice", x, numbers(2, -7, 7), numbers(2, -7, 7), [2, -1], [pick(1, 2, -1), pick(-2, 3)]),
        g("Pad", x, numbers(8, -1, 2), 2.0),
        g("GatherElements", x, places, axis=1),
        g("ScatterElements", x, places, g.input(normal(4, 2, 5, 6)), axis=1, reduction=pick("add", "mul", "max")),
        g("GatherND", x, g.input(random.integers(-3, 3, (4, 7, 2))), batch_dims=1),
        g("CumSum", x, np.array(pick(0, 2, -1)), exclusive=pick(0, 1), reverse=pick(0, 1)),
        g("Einsum", x, normal(6, 5, 2), equation=pick("abcd,dce->aeb", "...cd,dce", "abcd,dfe->fa")),
        g(pick("ReduceProd", "ReduceLogSumExp", "ReduceL2"), x, pick([1], [0, -1]), keepdims=pick(0, 1)),
        g("Tile", x, numbers(4, 1, 2)),
    ]


def sampling(g: Graph) -> list[str]:
    x, corners = g.input(normal(2, 3, 7, 9)), np.sort(12 * random.random((5, 2, 2), np.float32) - 1, axis=1).reshape(5, 4)
    bins = {"output_height": 3, "output_width": 2, "sampling_ratio": pick(0, 2), "spatial_scale": pick(1.0, 0.5)}
    mapping, padding = pick("half_pixel", "output_half_pixel"), pick("zeros", "border", "reflection")
    return [
        g("RoiAlign", x, g.input(corners), numbers(5, 0, 1), coordinate_transformation_mode=mapping, **bins),
        g("GridSample", x, g.input(normal(2, 4, 5, 2)), mode=pick("linear", "nearest"), padding_mode=padding, align_corners=pick(0, 1)),
    ]


def affine_grid(g: Graph) -> list[str]:
    axes, batch = pick(2, 3), pick(1, 3)
    return [g("AffineGrid", g.input(normal(batch, axes, axes + 1)), [batch, 2, *numbers(axes, 2, 7)], align_corners=pick(0, 1))]


def quantised_where(g: Graph) -> list[str]:
    """The scales are powers of 2, and the result's is the finest, so nothing is rounded."""
    code, g.tolerance = pick(np.uint8, np.int8), 0

    def operand(*shape: int) -> list[Any]:
        return [g.input(random.integers(256, size=shape).astype(code)), pick(0.125, 0.25), code(pick(0, 7, 100))]

    condition = g.input(random.random(pick((5,), (3, 4, 1))) < 0.5)
    return [g("QLinearWhere", condition, *operand(3, 4, 5), *operand(*pick((4, 5), (1,))), 0.125, code(pick(0, 7)), domain="com.microsoft")]


def quantised_lstm(g: Graph) -> list[str]:
    """On more than one thread, ONNX Runtime would round each thread's part of the batch with a scale of its own."""
    direction, code, steps = pick("forward", "reverse", "bidirectional"), pick(np.uint8, np.int8), pick(1, 3, 5)
    sides, (batch, width, hidden) = 1 + (direction == "bidirectional"), numbers(3, 3, 8)
    lengths = pick("", g.input(np.array(numbers(batch, 1, steps), np.int32)))
    zero, shape = 128 * (code is np.uint8), pick((sides,), (sides, 4 * hidden))
    weights = [(random.integers(-63, 64, (sides, n, 4 * hidden)) + zero).astype(code) for n in (width, hidden)]
    scales = [x for _ in weights for x in (pick(g.name, g.input)((1 + random.random(shape, np.float32)) / 256), np.full(shape, zero, code))]
    rest = [pick("", normal(sides, 8 * hidden)), lengths, *(pick("", g.input(normal(sides, batch, hidden))) for _ in "hc"), ""]
    x = g.input(normal(steps, batch, width))
    return g.all("DynamicQuantizeLSTM", 3, x, *weights, *rest, *scales, direction=direction, hidden_size=hidden, domain="com.microsoft")


def cases() -> Iterator[Case]:
    counts = {convolution: 60, product: 40, attention: 25, pooling: 50, resize: 40, recurrent: 25, quantised: 40}
    counts |= {dynamic: 8, old_opset: 5, indexing: 10, sampling: 12, affine_grid: 8, quantised_where: 10, quantised_lstm: 16}
    counts |= {resize_by_fractions: 30, attention_node: 30}
    for build, count in counts.items():
        for i in range(count):
            g = Graph()
            model = g.model(build(g))
            yield Case(f"{build.__name__}-{i}", partial(onnx.save, model), [g.inputs], g.tolerance, threads=1)
