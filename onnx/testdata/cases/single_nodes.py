"""Single nodes with random attributes, types and shapes. The answers come from onnx's reference, as ONNX Runtime lacks many of these operators."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnx
from case import Case, random
from graphs import Graph, numbers, pick


def floats(g: Graph, *types: Any) -> Any:
    """Picks a float type, and returns a function that makes an operand of it: an input, or now and then a constant."""
    kind = pick(np.float32, np.float32, *types)
    g.tolerance = {np.float16: 2e-3, np.float32: 2e-5, np.float64: 1e-7}[kind]

    def operand(*shape: int, scale: float = 1, shift: float = 0, odd: tuple[float, ...] = ()) -> str:
        values = (random.standard_normal(shape) * scale + shift).astype(kind)
        if odd and values.size and pick(False, True):
            values.flat[numbers(3, 0, values.size - 1)] = [pick(*odd) for _ in range(3)]
        return g.name(values) if g.inputs and pick(False, False, True) else g.input(values)

    return operand


def loss(g: Graph) -> list[str]:
    operand, classes, shape = floats(g, np.float16, np.float64), pick(1, 3, 40), numbers(pick(1, 2, 3), 1, 4)
    x, ignored = operand(shape[0], classes, *shape[1:], scale=pick(1, 20), odd=(np.nan,)), pick(None, 0, -1, -100, 77)
    labels = random.integers(classes, size=shape).astype(pick(np.int32, np.int64))
    if ignored is not None:
        labels[random.random(shape) < 0.3] = ignored
    op, count = pick(("NegativeLogLikelihoodLoss", 1), ("SoftmaxCrossEntropyLoss", 1), ("SoftmaxCrossEntropyLoss", 2))
    g.opset, weights = pick(13, 22), pick("", operand(classes, scale=0.2, shift=1))
    return g.all(op, count, x, g.input(labels), weights, reduction=pick("mean", "sum", "none"), ignore_index=ignored)


def linear_attention(g: Graph) -> list[str]:
    operand, rule = floats(g, np.float16), pick("linear", "gated", "delta", "gated_delta")
    (batch, heads, repeats, width, values), tokens, compact = numbers(5, 1, 3), pick(0, 1, 2, 9), pick(False, True)
    queries, states = (heads, heads * repeats) if compact else (heads * repeats, heads)
    q, k, v = (operand(batch, tokens, n, scale=0.5, odd=(np.nan,)) for n in (queries * width, heads * width, states * values))
    shape = (batch, states, width, values)
    past = pick("", operand(*shape), g.name(random.standard_normal(shape).astype(np.float32)))
    decay = operand(batch, tokens, states * pick(1, width), scale=0.2, shift=-0.5, odd=(-np.inf,)) if "gated" in rule else ""
    beta = operand(batch, tokens, pick(1, states), scale=0.2, shift=0.5) if "delta" in rule else ""
    counts = {"q_num_heads": queries, "kv_num_heads": heads, "v_num_heads": states * compact}
    return g.all("LinearAttention", pick(2, 3), q, k, v, past, decay, beta, update_rule=rule, scale=pick(0.0, 0.3), **counts)


def grouped_product(g: Graph) -> list[str]:
    operand, groups, transposed = floats(g, np.float16, np.float64), pick(1, 3, 8), pick(0, 1)
    rows, selections, depth, width = pick(0, 1, 5, 30), pick(0, 1, 2, 3), pick(0, 1, 7, 32), pick(1, 5, 48)
    x, w = operand(rows, depth, odd=(np.nan,)), operand(groups, *((width, depth) if transposed else (depth, width)))
    indices = g.input(random.integers(groups, size=(rows, selections)).astype(pick(np.int32, np.int64)))
    return [g("GroupedMatMul", x, w, pick(indices, g("Abs", indices)), pick("", operand(groups, width)), transB=transposed)]


def causal_convolution(g: Graph) -> list[str]:
    operand, (batch, taps, dilation), channels = floats(g, np.float16), numbers(3, 1, 4), pick(1, 3, 16)
    x, past = operand(batch, channels, pick(0, 1, 2, 20), odd=(np.nan,)), pick("", operand(batch, channels, (taps - 1) * dilation))
    w, bias = operand(channels, 1, taps), pick("", operand(channels))
    return g.all("CausalConvWithState", 2, x, w, bias, past, dilation=dilation, activation=pick("none", "silu", "swish"))


def log_cumulative_sum(g: Graph) -> list[str]:
    shape = [pick(0, 1, 2, 3, 5, 8, 37) for _ in range(pick(1, 2, 3))]
    x = floats(g, np.float16, np.float64)(*shape, scale=pick(1, 1000), odd=(np.nan, np.inf, -np.inf, -np.inf))
    return [g("LogCumSumExp", x, axis=numbers(1, -len(shape), len(shape) - 1)[0])]


def gated_unit(g: Graph) -> list[str]:
    operand, shape = floats(g, np.float16, np.float64), numbers(pick(1, 3), 0, 5)
    a, b = operand(*shape, scale=3, odd=(np.nan,)), operand(*shape)
    return [g("GeGLU", a, b, approximate=pick("none", "tanh")) if pick(False, True) else g("SwiGLU", a, b, alpha=pick(1.0, 1.5, -0.5))]


def unique(g: Graph) -> list[str]:
    shape, kind = numbers(pick(1, 2, 3), 1, 4), pick(np.float16, np.float32, np.int8, np.int64, np.uint64, np.bool_)
    x, axis = random.integers(-1, 2, shape).astype(kind), pick(None, 0, -1)
    if x.dtype.itemsize == 8:
        x += kind(2**60)  # Float64 cannot tell these apart.
    elif kind is np.float32 and axis is None:
        x.flat[numbers(2, 0, x.size - 1)] = np.nan
    return g.all("Unique", pick(1, 4), g.input(x), axis=axis, sorted=pick(0, 1))


def sliding_window(axes: int) -> tuple[list[int], list[int], list[int], dict[str, Any]]:
    """Returns the sizes of an image, of a window, and of the places that it takes; and the attributes."""
    image, size = numbers(axes, 5, 7), numbers(axes, 1, 3)
    strides, dilations, pads = numbers(axes, 1, 3), numbers(axes, 1, 2), numbers(2 * axes, 0, 2)
    places = [(image[i] + pads[i] + pads[axes + i] - (size[i] - 1) * dilations[i] - 1) // strides[i] + 1 for i in range(axes)]
    return image, size, places, {"strides": strides, "dilations": dilations, "pads": pads}


def columns_to_image(g: Graph) -> list[str]:
    image, size, places, attributes = sliding_window(pick(2, 2, 3))
    x = random.integers(-9, 9, (pick(1, 2), pick(1, 2) * math.prod(size), math.prod(places))).astype(pick(np.float16, np.float32, np.int32, np.uint8))
    return [g("Col2Im", g.input(x), image, size, **attributes)]


def deformable_convolution(g: Graph) -> list[str]:
    operand, (image, size, places, attributes) = floats(g, np.float64), sliding_window(2)
    batch, groups, offset_groups = numbers(3, 1, 2)
    x, w, taps = operand(batch, 2, *image), operand(2, 2 // groups, *size), offset_groups * math.prod(size)
    rest = operand(batch, 2 * taps, *places, scale=pick(0, 1, 4)), pick("", operand(2)), pick("", operand(batch, taps, *places))
    g.tolerance = 2e-5  # The reference samples in float32.
    return [g("DeformConv", x, w, *rest, group=groups, offset_group=offset_groups, **attributes)]


def determinant(g: Graph) -> list[str]:
    side = pick(0, 1, 2, 5, 12)
    return [g("Det", floats(g, np.float64)(*numbers(pick(0, 1, 2), 1, 3), side, side))]


def packing(g: Graph) -> list[str]:
    shape, bits, (radix, group) = [pick(0, 1, 3, 21) for _ in range(pick(1, 2))], numbers(1, 1, 8)[0], pick((3, 5), (5, 3), (3, 39), (256, 7))
    attributes = pick({"bits": bits}, {"radix": radix, "group_size": group}) | {"axis": pick(0, -1)}
    codes = g.input(random.integers(attributes.get("radix", 2**bits), size=shape).astype(np.uint8))
    words = g("Pack", codes, output_type=pick(onnx.TensorProto.UINT8, onnx.TensorProto.UINT32), **attributes)
    return [words, g("Unpack", words, shape[attributes["axis"]], **attributes)]


def flex_attention(g: Graph) -> list[str]:
    operand, (batch, heads, shared, queries, keys, width) = floats(g, np.float64), numbers(6, 1, 3)
    q, k, v = operand(batch, heads * shared, queries, width), operand(batch, heads, keys, width), operand(batch, heads, keys, 2)
    kind = onnx.helper.np_dtype_to_tensor_dtype(g.inputs[q].dtype)

    def modifier(op: str) -> Any:
        x, y = (onnx.helper.make_tensor_value_info(next(g.names), kind, None) for _ in "xy")
        return pick(None, onnx.helper.make_graph([onnx.helper.make_node(op, [x.name], [y.name])], op, [x], [y]))

    g.tolerance = 2e-5  # The reference scales in float32.
    return [g("FlexAttention", q, k, v, scale=pick(None, 0.25), score_mod=modifier("Tanh"), prob_mod=modifier("Sqrt"), domain="ai.onnx.preview")]


def mel_weights(g: Graph) -> list[str]:
    rate = pick(8000, 16000, 44100)
    low, high = np.float64(pick(0, 20, 300)), np.float64(rate / pick(2, 3))
    return [g("MelWeightMatrix", g.input(np.array(pick(1, 8, 80))), pick(16, 401, 512), rate, low, high, output_datatype=pick(1, 11))]


COUNTS = {loss: 24, linear_attention: 24, grouped_product: 16, causal_convolution: 12, log_cumulative_sum: 16, gated_unit: 6, unique: 16}
COUNTS |= {columns_to_image: 6, deformable_convolution: 4, determinant: 6, packing: 12, flex_attention: 6, mel_weights: 4}


def cases() -> Iterator[Case]:
    for build, count in COUNTS.items():
        for i in range(count):
            g = Graph()
            g.opset = 29
            model = g.model(build(g))
            yield Case(f"{build.__name__}-{i}", partial(onnx.save, model), [g.inputs], g.tolerance, by_reference=True)
