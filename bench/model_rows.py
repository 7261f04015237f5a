"""The rows that run whole ONNX files, in groups that have floors and goals. model_files.py makes the files."""

from dataclasses import dataclass

from rows import Peer, Row


@dataclass(frozen=True)
class ModelRow:
    name: str  # of its files, without their endings
    work: str
    # The row of the float model that a quantised one was made from.
    original: str = ""
    # The output is a waveform, whose phase drifts with rounding, so its spectrogram is compared.
    sound: bool = False
    # It takes the angles of an STFT's bins, which jump by 2π with the last bit. Even ONNX Runtime's own optimiser changes the sound.
    takes_phases: bool = False
    # The model is chaotic, so one distance is largely chance. It is averaged over several orders of this input's values.
    shuffled_input: str = ""


@dataclass(frozen=True)
class Group:
    title: str
    mean_floor: float
    worst_floor: float
    goal: float  # for the mean
    peers: tuple[Peer, ...]
    rows: tuple[ModelRow, ...]
    first_answer: bool = False  # is timed too

    @property
    def targets(self) -> Row:
        """Returns what holds for each of the rows."""
        return Row(self.worst_floor, None, self.peers)


RUNTIMES = (Peer("ONNX Runtime", "ort.model"), Peer("OpenVINO", "open_vino.model"))
PYTORCH = (Peer("PyTorch, compiled, in a graph", "pytorch_networks.model", {"compiled": True}),)

# PyTorch can build these, so they are the GPU's rows too.
NETWORK_ROWS = (
    ModelRow("minilm", "all-MiniLM-L6-v2, 128 tokens"),
    ModelRow("bert", "BERT-base, 128 tokens"),
    ModelRow("llama", "SmolLM2-135M, the logits of 128 tokens"),
    ModelRow("resnet50", "ResNet-50, 224×224"),
    ModelRow("mobilenetv3", "MobileNetV3-Large, 224×224"),
    ModelRow("vit", "ViT-B/16, 224×224"),
    ModelRow("detr", "DETR on ResNet-50, 480×640"),
    ModelRow("whisper", "Whisper tiny's encoder, 30 s of sound"),
)
VOICE_ROWS = (
    ModelRow("piper", "Piper's en_US-ljspeech-medium, 128 tokens", sound=True),
    ModelRow("kokoro", "Kokoro-82M, 128 tokens", sound=True, takes_phases=True),
)
BYTE_ROWS = (
    ModelRow("minilm-int8", "MiniLM's published model_quantized.onnx", "minilm"),
    ModelRow("bert-int8", "BERT-base, quantised dynamically", "bert"),
    ModelRow("resnet50-qdq", "ResNet-50, quantised statically (QDQ)", "resnet50"),
    ModelRow("mobilenetv3-qdq", "MobileNetV3-Large, quantised statically (QDQ)", "mobilenetv3"),
)
CONTRIB_ROWS = (
    ModelRow("minilm-optimized", "MiniLM through the transformer optimiser"),
    ModelRow("minilm-int4", "MiniLM with 4-bit weights in blocks of 32", "minilm"),
    ModelRow("kokoro-int8", "Kokoro's published model_quantized.onnx", "kokoro", sound=True, shuffled_input="style"),
)


def at_batch(batch: int) -> tuple[ModelRow, ...]:
    return tuple(ModelRow(f"{row.name}-b{batch}", row.work) for row in NETWORK_ROWS)


MODEL_GROUPS = {
    "cpu": (
        Group("float32", 1.2, 0.95, 1.6, RUNTIMES, NETWORK_ROWS + VOICE_ROWS),
        Group("8-bit", 1.1, 0.9, 1.6, RUNTIMES, BYTE_ROWS),
        Group("ONNX Runtime's own operators", 1.0, 0.9, 1.5, RUNTIMES, CONTRIB_ROWS),
    ),
    "cuda": (
        Group("float16, batch 1", 1.2, 0.95, 1.8, PYTORCH, at_batch(1), first_answer=True),
        Group("float16, batch 16", 1.25, 1.0, 1.6, PYTORCH, at_batch(16)),
    ),
}

# The most seconds that a model's first answer may take on a GPU, with a cold cache.
FIRST_ANSWER_LIMIT = 3
