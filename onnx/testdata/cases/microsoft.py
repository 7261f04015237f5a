"""Small graphs with random attributes, for the operators that ONNX Runtime's optimiser, quantisers and model builder write."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from case import Case, normal, random
from graphs import Graph, numbers, pick

MS: dict[str, Any] = {"domain": "com.microsoft"}


def maybe(value: Any) -> Any:
    return pick("", value)


def some(**attributes: Any) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if pick(False, True)}


def codes(code: Any, *shape: int) -> np.ndarray:
    limits = ml_dtypes.iinfo(code)
    return random.integers(limits.min, limits.max + 1, shape).astype(code)


def scales(*shape: int) -> np.ndarray:
    return np.asarray((1 + random.random(shape, np.float32)) / 64, np.float32)


def linear(g: Graph, *shape: int) -> str:
    """Returns an input, or a product for the next node to fuse with."""
    return g.input(normal(*shape)) if pick(False, True) else g("MatMul", g.input(normal(*shape[:-1], 6)), normal(6, shape[-1]))


def activation(g: Graph) -> list[str]:
    x, bias = linear(g, 2, 3, 9), normal(9)
    op, inputs, attributes = pick(
        ("Gelu", [], {}), ("BiasGelu", [bias], {}), ("FastGelu", [], {}), ("FastGelu", [bias], {}), ("QuickGelu", [], some(alpha=pick(1.0, 0.7)))
    )
    return [g(op, x, *inputs, **attributes, **MS)]


def fused_matmul(g: Graph) -> list[str]:
    flags = {f"trans{kind}{side}": pick(0, 1) for kind in ("", "Batch") for side in "AB"}

    def operand(side: str, rows: int, columns: int) -> str:
        rows, columns = (columns, rows) if flags[f"trans{side}"] else (rows, columns)
        return g.input(normal(rows, 2, 3, columns) if flags[f"transBatch{side}"] else normal(2, 3, rows, columns))

    return [g("FusedMatMul", operand("A", 4, 5), operand("B", 5, 6), **flags, **some(alpha=0.3), **MS)]


def fused_gemm(g: Graph) -> list[str]:
    name, settings = pick(
        ("Relu", {}), ("Tanh", {}), ("Sigmoid", {}), ("Softplus", {}), ("Softsign", {}), ("LeakyRelu", {"alpha": 0.2}), ("Elu", {"alpha": 0.5}),
        ("ThresholdedRelu", {"alpha": 0.5}), ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}), ("Selu", {"alpha": 1.5, "gamma": 1.2}),
    )  # fmt: skip
    attributes = some(alpha=0.5, beta=2.0, transA=1, transB=1) | {f"activation_{key}": value for key, value in settings.items()}
    return [g("FusedGemm", g.input(normal(5, 5)), normal(5, 5), maybe(normal(5)), activation=name, **attributes, **MS)]


def fused_conv(g: Graph) -> list[str]:
    name, settings = pick(("Relu", []), ("Tanh", []), ("Sigmoid", []), ("LeakyRelu", [0.2]), ("Clip", [-0.5, 2.0]), ("HardSigmoid", [0.3, 0.4]))
    attributes = {"activation": name, "pads": [1, 1, 1, 1], "group": 2} | ({"activation_params": settings} if settings else {})
    return [g("FusedConv", g.input(normal(2, 4, 5, 5)), normal(6, 2, 3, 3), maybe(normal(6)), maybe(g.input(normal(2, 6, 5, 5))), **attributes, **MS)]


def norm(g: Graph) -> list[str]:
    x, epsilon = linear(g, 2, 3, 8), some(epsilon=0.1)
    if (kind := pick("SimplifiedLayerNormalization", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization")).startswith("Simplified"):
        shape = pick((8,), (3, 8))
        return g.all(kind, pick(1, 2), x, normal(*shape), axis=-len(shape), **epsilon)
    vectors = [maybe(normal(8)) for _ in range(1 if "Simplified" in kind else 2)]
    return g.all(kind, pick(1, 4), x, linear(g, *pick((2, 3, 8), (2, 3, 8), (1, 3, 8), (3, 8))), normal(8), *vectors, **epsilon, **MS)


def padding(batch: int, keys: int) -> np.ndarray:
    return (np.arange(keys) < random.integers(1, keys + 1, (batch, 1))).astype(np.int32)


def embedding(g: Graph) -> list[str]:
    def ids(count: int, batch: int = 2) -> str:
        return g.input(random.integers(count, size=(batch, 5)).astype(np.int32))

    segmented, mask, shapes = pick(False, True), maybe(g.input(padding(2, 5))), [(9, 8), (7, 8), (2, 8), (8,), (8,)]

    def five(arrays: list[np.ndarray]) -> list[Any]:
        return [a if segmented or i != 2 else "" for i, a in enumerate(arrays)]

    tokens = [ids(9), ids(2) if segmented else ""]
    if pick(False, False, True):
        tables, zeros = five([codes(np.uint8, *s) for s in shapes]), five([codes(np.uint8) for _ in shapes])
        return g.all("QEmbedLayerNormalization", 2, *tokens, *tables, mask, *five([scales() for _ in shapes]), *zeros, **some(epsilon=0.1), **MS)
    tables = five([normal(*s) for s in shapes])
    return g.all("EmbedLayerNormalization", pick(2, 3), *tokens, *tables, mask, maybe(ids(7, pick(1, 2))), **some(epsilon=0.1), **MS)


def rotary(g: Graph) -> list[str]:
    width = pick(0, 4, 8)
    attributes = some(interleaved=1) | ({"rotary_embedding_dim": width, "num_heads": 3} if width else {})
    positions, pairs = pick(np.array([2]), random.integers(9, size=(2, 5))), (width or 8) // 2
    x = g.input(pick(normal(2, 5, 24), normal(2, 3, 5, 8)))
    return [g("RotaryEmbedding", x, g.input(positions), normal(9, pairs), normal(9, pairs), **attributes, **MS)]


def key_mask(g: Graph, tokens: int, keys: int, starts: bool) -> str:
    ends, cube = padding(2, keys).sum(1, dtype=np.int32), (random.random((2, tokens, keys)) < 0.7).astype(np.int32)
    cube[..., 0] = 1
    masks = [ends, padding(2, keys), cube] + [np.array([keys, keys - 1, 0, 1], np.int32)] * starts
    return g.input(pick(*masks)) if pick(False, True, True) else ""


def attention(g: Graph) -> list[str]:
    tokens, past, sizes = pick(1, 4), pick(0, 0, 3), pick([12, 12, 12], [12, 12, 6])
    tokens, sizes = (tokens, [12] * 3) if past else (4, sizes)
    attributes = some(unidirectional=1, scale=0.3, mask_filter_value=-3.0) | {"num_heads": 3} | MS
    mask, cache = key_mask(g, tokens, past + tokens, "unidirectional" not in attributes), g.input(normal(2, 2, 3, past, 4)) if past else ""
    if pick(False, False, True):
        code, columns = pick(np.uint8, np.int8), pick((), (36,))
        x, weights, zero = g.input(codes(np.uint8, 2, tokens, 7)), codes(code, 7, 36) // 2, (codes(code, *columns) // 4).astype(code)
        inputs = [x, weights, normal(36), scales() / 2, scales(*columns), mask, np.uint8(120), np.asarray(zero), cache]
        return g.all("QAttention", 1 + (past > 0), *inputs, **attributes)
    bias = "" if past else maybe(g.input(normal(pick(1, 2), pick(1, 3), tokens, tokens)))
    attributes |= {"qkv_hidden_sizes": sizes} if sizes[2] != 12 else {}
    x = g.input(normal(2, tokens, 7))
    return g.all("Attention", 1 + (past > 0), x, normal(7, sum(sizes)) / 2, normal(sum(sizes)), mask, cache, bias, **attributes)


def multi_head(g: Graph) -> list[str]:
    kind, tokens = pick("self", "cached", "cached", "cross", "projected"), pick(1, 4)
    added, past = tokens if kind in ("self", "cached") else 5, 3 * (kind == "cached")
    width = 4 if past or kind == "projected" else pick(2, 4)
    keys = [g.input(normal(2, 3, added, n)) if kind == "projected" else linear(g, 2, added, 3 * n) for n in (4, width)]
    cache = [g.input(normal(2, 3, past, 4)) if past else "" for _ in "kv"]
    bias, offsets = maybe(normal(24 + 3 * width)), maybe(g.input(normal(pick(1, 2), pick(1, 3), tokens, past + added)))
    attributes = some(scale=0.3, mask_filter_value=-3.0) | (some(unidirectional=1) if added == tokens else {})
    inputs = [linear(g, 2, tokens, 12), *keys, bias, key_mask(g, tokens, past + added, False), offsets, *cache]
    return g.all("MultiHeadAttention", 3 if past else 1, *inputs, num_heads=3, **attributes, **MS)


def grouped(g: Graph) -> list[str]:
    kind = pick("prompt", "padded prompt", "step", "ragged step", "chunk")
    batch, tokens, past = {"prompt": (2, 5, 0), "padded prompt": (2, 5, 0), "step": (2, 1, 6), "ragged step": (2, 1, 6), "chunk": (1, 3, 4)}[kind]
    total, room = past + tokens, pick(0, 0, 8)
    last = np.array([total - 1, total - 1 - 2 * (" " in kind)][:batch], np.int32)
    sizes = pick([64, 32, 32], [128])
    operands = [g.input(normal(batch, tokens, size)) for size in sizes] + [""] * (3 - len(sizes))
    cache = [g.input(normal(batch, 2, past + room, 16)) for _ in "kv"]
    attributes = some(scale=0.2, local_window_size=3) | pick({}, {}, {}, {"softcap": 2.0}, {"smooth_softmax": 1})
    attributes |= pick({}, {"do_rotary": 1}, {"do_rotary": 1, "rotary_interleaved": 1})
    attributes |= pick({}, {}, {"causal": 0}) if "local_window_size" not in attributes else {}
    angles = [normal(16, 8) if "do_rotary" in attributes else "" for _ in "cs"]
    positions = maybe(g.input(2 + np.arange(tokens) + np.arange(batch)[:, None])) if "do_rotary" in attributes else ""
    rest = [positions, pick("", "", g.input(normal(pick(1, batch), pick(1, 4), tokens, total))), pick("", "", "", normal(4))]
    inputs = [*operands, *cache, g.input(last), g.input(np.array(total, np.int32)), *angles, *rest]
    y, *presents = g.all("GroupQueryAttention", 3, *inputs, num_heads=4, kv_num_heads=2, **attributes, **MS)
    # What padding gives, and what the cache holds after a sequence's end, is unspecified.
    real = (np.arange(max(total, past + room)) <= last[:, None]).astype(np.float32)
    return [g("Mul", y, real[:, :tokens, None])] + [g("Mul", present, real[:, None, :, None]) for present in presents]


def integer_to_float(g: Graph) -> list[str]:
    code, columns = pick(np.uint8, np.int8), pick((), (9,))
    weights, zero = codes(code, 20, 9) // 2, maybe(np.asarray(codes(code, *columns) // 4, code))
    if pick(False, True):
        return [g("DynamicQuantizeMatMul", g.input(normal(2, 3, 20)), weights, scales(*columns), zero, maybe(normal(9)), **MS)]
    x, x_zero = g.input(codes(np.uint8, 2, 3, 20)), maybe(g.input(codes(np.uint8)))
    return [g("MatMulIntegerToFloat", x, weights, g.input(scales()), scales(*columns), x_zero, zero, maybe(normal(9)), **MS)]


def integer_bias(g: Graph) -> list[str]:
    """A dynamically quantised convolution whose bias is added to the sums. Now and then, those are an output too."""
    x, scale, zero = g.all("DynamicQuantizeLinear", 3, g.input(normal(2, 6, 9)))
    sums = g(
        "Add", g("ConvInteger", x, codes(np.uint8, 5, 6, 3), zero, np.uint8(128), pads=[1, 1]), g.input(codes(np.int16, 1, 5, 1).astype(np.int32))
    )
    return [g("Mul", g("Cast", sums, to=onnx.TensorProto.FLOAT), scale), *pick([], [], [sums])]


def n_bits(g: Graph) -> list[str]:
    bits, length, depth = pick(4, 4, 8, 2), pick(16, 32, 64, 128, 256), pick(16, 45, 96, 300)
    blocks, level, stored = -(-depth // length), pick(0, 0, 1, 4), pick(g.name, g.name, g.name, g.input)
    x, g.tolerance = g.input(normal(*pick((depth,), (1, depth), (2, 9, depth)))), 3e-2 if level == 4 else 2e-5

    def product(rows: int) -> str:
        groups = pick("", "", "", np.arange(depth, dtype=np.int32) // length) if bits == 4 else ""
        # With g_idx and packed zero points, ONNX Runtime does not compute what its schema says.
        zeros = [codes(np.uint8, rows, -(-blocks * bits // 8))] * isinstance(groups, str) + [scales(rows, blocks) * 256] * (bits == 4)
        weights = [stored(codes(np.uint8, rows, blocks, length * bits // 8)), scales(rows, blocks), maybe(pick(*zeros)), groups]
        return g("MatMulNBits", x, *weights, maybe(normal(rows)), K=depth, N=rows, bits=bits, block_size=length, accuracy_level=level, **MS)

    return [product(rows) for rows in numbers(pick(1, 3), 1 if level < 4 else 20, 40)]


def block_gather(g: Graph) -> list[str]:
    code, length, stored = pick(np.uint8, ml_dtypes.int4, ml_dtypes.uint4), pick(16, 32), pick(g.name, g.name, g.input)
    bits, axis, shape = pick(2, 4, 8), 1, [7, pick(32, 48, 80)]
    if code is not np.uint8:
        bits, axis, shape, stored = 4, pick(0, 1, 1), [pick(7, 33), pick(32, 45)], g.name
    per_byte = 8 // bits if code is np.uint8 else 1
    blocks = [-(-size // length) if i == axis else size for i, size in enumerate(shape)]
    data, zeros = stored(codes(code, shape[0], shape[1] // per_byte)), maybe(codes(code, blocks[0], -(-blocks[1] // per_byte)))
    indices = g.input(random.integers(-8, 9, (2, 5)).astype(pick(np.int32, np.int64)))
    return [g("GatherBlockQuantized", data, indices, scales(*blocks), zeros, bits=bits, block_size=length, quantize_axis=axis, **MS)]


def block_dequantize(g: Graph) -> list[str]:
    code, length, depth = pick(np.uint8, np.int8, ml_dtypes.int4, ml_dtypes.uint4), pick(5, 16, 48, 512), pick(32, 45, 100)
    axis, blocks, x = pick(0, 1), -(-depth // length), g.input(normal(3, depth))
    shape, per_block = ((depth, 7), (blocks, 7)) if axis == 0 else ((7, depth), (7, blocks))
    w = g("DequantizeLinear", codes(code, *shape), scales(*per_block), maybe(codes(code, *per_block)), axis=axis, block_size=length)
    readers = [
        lambda: g("MatMul", x, w if axis == 0 else g("Transpose", w)),
        lambda: g("Gemm", x, w, maybe(normal(7)), transB=axis, **pick({}, {}, {"alpha": 0.5})),
        lambda: g("Gather", w, g.input(random.integers(-7, 7, (2, 3)))),
    ]
    return [pick(*readers)() for _ in range(2)]


def cases() -> Iterator[Case]:
    counts = {activation: 8, fused_matmul: 8, fused_gemm: 10, fused_conv: 8, norm: 16, embedding: 10, rotary: 8, attention: 24, multi_head: 24}
    counts |= {grouped: 50, integer_to_float: 12, n_bits: 30, block_gather: 16, block_dequantize: 20, integer_bias: 5}
    for build, count in counts.items():
        for i in range(count):
            g = Graph()
            model = g.model(build(g))
            yield Case(f"{build.__name__}-{i}", partial(onnx.save, model), [g.inputs], g.tolerance, threads=1)
