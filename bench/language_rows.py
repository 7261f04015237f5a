"""The rows for language models, with their floors and goals."""

from dataclasses import dataclass

H200_PEER, H200_VERSION = "llama.cpp", "f5e6915c2"


@dataclass(frozen=True)
class LanguageRow:
    file: str  # without its ending .gguf
    part: str  # "prompt" or "generate"
    floor: float
    goal: float | None
    # llama.cpp's tokens a second, where it is not run beside tenon.
    peer_rate: float | None = None
    depth: int = 0
    streams: int = 1

    @property
    def tokens(self) -> int:
        return 512 if self.part == "prompt" else 128

    @property
    def name(self) -> str:
        return f"{self.file}-{self.part}" + f"-depth{self.depth}" * (self.depth > 0) + f"-streams{self.streams}" * (self.streams > 1)

    @property
    def work(self) -> str:
        return f"{self.tokens} tokens" + f", after {self.depth:,}" * (self.depth > 0) + f", in each of {self.streams} streams" * (self.streams > 1)


CPU_FILES = ("1b-q4_k_m", "1b-q4_0", "1b-q8_0", "smol-q4_k_m", "smol-q8_0")
# On the CPU, the mean of each part has a floor too.
CPU_MEAN_FLOORS = {"prompt": 1.2, "generate": 1.05}

LANGUAGE_TABLES = {
    "cpu": [LanguageRow(file, "prompt", 1.0, 2.0) for file in CPU_FILES] + [LanguageRow(file, "generate", 0.95, None) for file in CPU_FILES],
    "cuda": [
        LanguageRow("8b-q4_k_m", "prompt", 1.8, 3.5, 10_029),
        LanguageRow("8b-q8_0", "prompt", 1.5, 3.0, 12_023),
        LanguageRow("8b-bf16", "prompt", 1.0, 1.5, 27_383),
        LanguageRow("1b-q4_k_m", "prompt", 1.5, 3.5, 41_272),
        LanguageRow("1b-bf16", "prompt", 1.0, 2.0, 83_060),
        LanguageRow("8b-q4_k_m", "prompt", 1.5, 3.0, 8_225, depth=8192),
        LanguageRow("8b-q4_k_m", "generate", 1.4, 2.4, 274),
        LanguageRow("8b-q8_0", "generate", 1.2, 1.8, 247),
        LanguageRow("8b-bf16", "generate", 1.0, 1.2, 213),
        LanguageRow("1b-q4_k_m", "generate", 1.3, 3.0, 914),
        LanguageRow("1b-bf16", "generate", 1.1, 1.7, 794),
        LanguageRow("8b-q4_k_m", "generate", 1.3, 2.3, 241, depth=8192),
        LanguageRow("8b-q4_k_m", "generate", 1.2, 2.4, 1_983, streams=8),
        LanguageRow("8b-q4_k_m", "generate", 2.0, 4.5, 3_076, streams=32),
    ],
}
