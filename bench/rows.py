"""Each row's floor, goal and peers. The sizes come from `tenon bench --list --json`."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Peer:
    """One way for another library to do a row's work."""

    label: str
    # "module.function" under peers/, or "tenon.ROW" for another of our own rows.
    source: str
    options: dict[str, str | bool] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def compiles(self) -> bool:
        return bool(self.options.get("compiled"))

    def request(self, problem: object) -> dict[str, object]:
        """Returns what worker.py needs to know of this peer."""
        return {"source": self.source, "options": self.options, "problem": problem}


@dataclass(frozen=True)
class Row:
    floor: float | None
    goal: float | None
    peers: tuple[Peer, ...]
    # Rows of one group count once in a mean, through their own mean.
    group: str = ""
    # The floor and the goal are for the group's mean.
    pooled: bool = False

    def misses(self, ratio: float) -> bool:
        return self.floor is not None and not self.pooled and ratio < self.floor


@dataclass(frozen=True)
class Variant:
    """Another way for tenon to do a row's work. It meets the same peers in the same turns, and is left out of means."""

    name: str
    workload: str
    floor: float | None = None
    goal: float | None = None
    environment: dict[str, str] = field(default_factory=dict)


def pytorch(function: str, manner: str = "", **options: str | bool) -> Peer:
    return Peer(f"PyTorch, {manner}" if manner else "PyTorch", f"pytorch.{function}", options)


def ort(function: str, manner: str = "", **options: str | bool) -> Peer:
    return Peer(f"ONNX Runtime, {manner}" if manner else "ONNX Runtime", f"ort.{function}", options)


# Compiled code of the two kinds does not load from one cache.
ON_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "TORCHINDUCTOR_CACHE_DIR": str(Path(__file__).resolve().parent / ".venv" / "inductor-avx2")}


def also_on_avx2(*peers: Peer) -> tuple[Peer, ...]:
    """On some processors, PyTorch's exp and tanh are many times faster with AVX2 than with AVX-512."""
    return (*peers, *(Peer(f"{p.label}, AVX2", p.source, p.options, ON_AVX2) for p in peers))


def training(function: str) -> tuple[Peer, ...]:
    return (
        pytorch(function, "eager"),
        pytorch(function, "in a graph", graph=True),
        pytorch(function, "compiled, in a graph", graph=True, compiled=True),
    )


OPENBLAS = Peer("OpenBLAS", "openblas.product")
PRODUCT = (OPENBLAS, pytorch("product"), ort("product"))
PACKED_PRODUCT = (*PRODUCT, pytorch("packed_linear", "prepacked"))
INT8_PRODUCT = (ort("product", "int8"), ort("product", "uint8 × int8", unsigned=True), pytorch("product"))
CONVOLUTION = (Peer("PyTorch", "pytorch_conv.convolution"), Peer("PyTorch, prepacked", "pytorch_conv.packed_convolution"), ort("convolution"))
QLINEAR = (ort("quantized_convolution", "8-bit"), ort("quantized_convolution", "8-bit, channels-last", channels_last=True))
CUDNN = (Peer("cuDNN in float16", "pytorch_conv.convolution"),)
COPIES = (Peer("a copy, by PyTorch", "pytorch.copy"), Peer("a copy, by memcpy", "memcpy.copy"))
GATHER = (pytorch("gather", "index_select"), pytorch("gather", "indexing", way="index"), pytorch("gather", "gather", way="gather"))
GATHER_GRAD = (pytorch("gather_grad", "index_add_"), pytorch("gather_grad", "scatter_add_", way="scatter"))
EMBEDDING_GRAD = (*GATHER_GRAD, pytorch("gather_grad", "embedding", way="embedding"))
ATTENTION = (
    Peer("PyTorch, flash", "pytorch_transformer.attention", {"backend": "FLASH_ATTENTION"}),
    Peer("PyTorch, cuDNN", "pytorch_transformer.attention", {"backend": "CUDNN_ATTENTION"}),
)
TRANSFORMER = (
    Peer("PyTorch, in a graph", "pytorch_transformer.training"),
    Peer("PyTorch, compiled, in a graph", "pytorch_transformer.training", {"compiled": True}),
)


def fine_tuning(manner: str, **options: str | bool) -> Peer:
    return Peer(f"PyTorch, {manner}", "pytorch_finetune.fine_tuning", options)


FINE_TUNING_ON_CPU = also_on_avx2(fine_tuning("eager"), fine_tuning("compiled", compiled=True))
FINE_TUNING_ON_GPU = (
    fine_tuning("autocast, in a graph"),
    fine_tuning("autocast, compiled, in a graph", compiled=True),
    fine_tuning("bfloat16 throughout, compiled, in a graph", compiled=True, throughout=True),
)

# These time whole networks with no file to fetch. bench/models.py compares real files with the peers.
WITHOUT_PEERS = ("resnet50", "minilm", "resnet50-b1", "resnet50-b64", "minilm-b1", "minilm-b64")

CPU = {
    "matmul-f32-1024": Row(1.05, 1.5, PRODUCT),
    "matmul-f32-2048": Row(1.0, 1.45, PRODUCT),
    "matmul-f32-64": Row(0.8, 1.3, PRODUCT),
    "linear-f32": Row(1.0, 1.35, PACKED_PRODUCT),
    "gemv-f32": Row(0.95, 1.2, PRODUCT),
    "matmul-f64-1024": Row(1.0, 1.8, PRODUCT),
    "matmul-bf16-2048": Row(0.9, 1.15, (pytorch("product"),)),
    "matmul-f16-2048": Row(0.9, 1.0, (Peer("our own float32", "tenon.matmul-f32-2048"),)),
    "matmul-i8-2048": Row(1.0, 1.5, INT8_PRODUCT),
    "conv-f32-56": Row(0.9, 3.5, CONVOLUTION),
    "conv-f32-14": Row(0.9, 3.0, CONVOLUTION),
    "conv-f32-depthwise": Row(0.9, 2.0, CONVOLUTION),
    "convtranspose-f32": Row(0.9, 2.3, (Peer("PyTorch", "pytorch_conv.transposed_training"),)),
    "conv-u4-56": Row(0.85, 1.25, QLINEAR, "conv-u4"),
    "conv-u4-14": Row(0.85, 1.25, QLINEAR, "conv-u4"),
    "gate-f32": Row(0.85, 2.0, (*COPIES, *also_on_avx2(pytorch("gate", "into a reused output", reuse=True)))),
    "fuse-chain": Row(0.9, 3.0, also_on_avx2(pytorch("chain", "compiled", compiled=True))),
    "gather-embed": Row(0.7, 1.6, (*COPIES, pytorch("gather", "index_select"))),
    "gather-grad-embed": Row(1.0, 1.5, GATHER_GRAD),
    "train-mnist": Row(2.0, 4.0, also_on_avx2(pytorch("digits", "eager"), pytorch("digits", "compiled", compiled=True))),
    "attention-f32": Row(0.9, 3.5, also_on_avx2(Peer("PyTorch", "pytorch_transformer.attention"))),
    "finetune": Row(1.2, 2.0, FINE_TUNING_ON_CPU),
}

GPU = {
    "dispatch": Row(1.4, 2.0, (pytorch("dispatch"),)),
    "gate-f32": Row(0.95, 1.0, (Peer("a copy", "pytorch.copy"), pytorch("gate", "eager"), pytorch("gate", "compiled", compiled=True))),
    "fuse-first-call": Row(5, 20, (pytorch("first_call", "compiled", compiled=True),)),
    "gather-batch": Row(0.95, 1.9, GATHER, "gather"),
    "gather-embed": Row(0.95, 1.1, GATHER, "gather"),
    "gather-scalar": Row(0.95, 2.6, GATHER, "gather"),
    "gather-grad-batch": Row(1.3, 1.8, GATHER_GRAD, "gather-grad"),
    "gather-grad-embed": Row(1.3, 1.8, EMBEDDING_GRAD, "gather-grad"),
    "gather-grad-scalar": Row(1.3, 4.0, GATHER_GRAD, "gather-grad"),
    "gather-grad-skewed": Row(1.0, 2.5, EMBEDDING_GRAD),
    "matmul-bf16-8192": Row(0.97, 1.05, (pytorch("product"),)),
    "matmul-i8-8192": Row(0.97, 1.7, (pytorch("product"),)),
    "linear-gelu": Row(0.97, 1.15, (pytorch("linear_gelu", "eager"), pytorch("linear_gelu", "fused", fused=True))),
    "mlp-train": Row(0.95, 1.15, training("mlp")),
    "train-mnist": Row(1.0, 2.5, training("digits")),
    "attention-bf16": Row(0.5, 1.4, ATTENTION),
    "train-transformer": Row(0.7, 1.2, TRANSFORMER),
    "finetune": Row(0.9, 1.3, FINE_TUNING_ON_GPU),
    **{f"conv-f16-{shape}": Row(0.95, None, CUDNN, "conv-f16") for shape in "abcdef"},
    "conv-f16-grad": Row(0.9, None, (Peer("cuDNN", "pytorch_conv.gradients"),), "conv-f16 with gradients"),
    "convtranspose-f16": Row(0.9, None, (Peer("cuDNN", "pytorch_conv.transposed_training"),), "conv-f16 with gradients"),
    **{f"conv-u4-{shape}": Row(1.0, 2.5, CUDNN, "conv-u4", pooled=True) for shape in "abcdef"},
}


def without_cudnn(name: str, floor: float) -> Variant:
    return Variant(f"{name}, no cuDNN", name, floor, 1.5, {"TENON_CUDNN": "off"})


VARIANTS = {
    **{f"conv-f16-{shape}": without_cudnn(f"conv-f16-{shape}", 0.5) for shape in "abcdef"},
    **{name: without_cudnn(name, 0.4) for name in ("conv-f16-grad", "convtranspose-f16")},
    **{f"conv-u4-{shape}": Variant(f"conv-u4-{shape}-int32", f"conv-u4-{shape}-int32") for shape in "abcdef"},
}

TABLES = {"cpu": CPU, "cuda": GPU}


def without_ort(peers: tuple[Peer, ...]) -> tuple[Peer, ...]:
    return tuple(peer for peer in peers if not peer.source.startswith("ort."))


# The peers of each sweep. ONNX Runtime cannot be held to AVX2.
SWEEPS: dict[str, dict[str, tuple[Peer, ...]]] = {
    "cpu": {"product": PACKED_PRODUCT, "convolution": CONVOLUTION},
    "avx2": {"product": without_ort(PACKED_PRODUCT), "convolution": without_ort(CONVOLUTION)},
    "cuda": {"product": (pytorch("replayed_product"),), "convolution": CONVOLUTION[:1]},
}


def with_variants(kind: str) -> dict[str, Row]:
    """Returns every row that can have a result."""
    rows = {}
    for name, row in TABLES[kind].items():
        rows[name] = row
        if variant := VARIANTS.get(name):
            rows[variant.name] = Row(variant.floor, variant.goal, row.peers)
    return rows
