"""The rows for a machine with many cores, in groups that have floors and goals. server.py runs them."""

from dataclasses import dataclass

from model_rows import BYTE_ROWS, NETWORK_ROWS, RUNTIMES, ModelRow
from rows import CPU, Peer, Row


@dataclass(frozen=True)
class KernelRow:
    """A row of `tenon bench`, against PyTorch."""

    workload: str
    threads: int = 0  # if not all

    @property
    def name(self) -> str:
        return f"{self.workload}, {self.threads} threads" if self.threads else self.workload

    @property
    def peers(self) -> tuple[Peer, ...]:
        """Returns PyTorch's ways to do the work. A plain copy, which is a peer on two cores, is none of them."""
        return tuple(peer for peer in CPU[self.workload].peers if peer.label.startswith("PyTorch"))


@dataclass(frozen=True)
class SharedRow:
    """A goroutine for each thread runs one model, against as many processes of one thread."""

    model: ModelRow

    @property
    def name(self) -> str:
        return f"{self.model.name}-shared"


ServerRow = KernelRow | ModelRow | SharedRow


@dataclass(frozen=True)
class ServerGroup:
    title: str
    mean_floor: float
    worst_floor: float
    goal: float  # for the mean
    rows: tuple[ServerRow, ...]

    @property
    def targets(self) -> Row:
        """Returns what holds for each of the rows."""
        return Row(self.worst_floor, None, ())


MODELS = {row.name: row for row in NETWORK_ROWS + BYTE_ROWS}
MODEL_PEER = RUNTIMES[0]
FLOAT_KERNELS = [name for name in CPU if "f32" in name or name.startswith(("fuse", "gather"))]

SERVER_GROUPS = (
    ServerGroup("AMX", 0.95, 0.95, 1.3, tuple(KernelRow(name, threads) for threads in (2, 0) for name in ("matmul-bf16-2048", "matmul-i8-2048"))),
    ServerGroup("float32 kernels", 1.5, 1.0, 2.2, tuple(map(KernelRow, FLOAT_KERNELS))),
    ServerGroup("training", 2.8, 2.8, 4.0, (KernelRow("train-mnist"),)),
    ServerGroup("ONNX files", 1.15, 0.95, 1.7, tuple(MODELS[name] for name in ("resnet50", "bert", "resnet50-qdq", "bert-int8"))),
    ServerGroup("requests at once", 0.9, 0.9, 1.0, (SharedRow(MODELS["minilm"]),)),
)

# The rows of `tenon bench` whose speed is drawn against the number of threads.
CURVES = ("matmul-f32-1024", "attention-f32", "train-mnist", "resnet50", "minilm")
