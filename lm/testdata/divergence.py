"""Prints the mean KL divergence of quantised models from their float model, for llama.cpp and for tenon.

    python lm/testdata/divergence.py LLAMA_PERPLEXITY TENON TEXT FLOAT.gguf QUANTISED.gguf...

llama-perplexity stores the float model's log-probabilities for the second half of each chunk of the text.
Both programs are compared with those, in the same way.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

CHUNK, CHUNKS = 512, 8
LEAST_LOG_PROBABILITY = -16  # llama-perplexity leaves out the tokens below it


def run(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], check=True, capture_output=True, text=True, errors="replace")
    return done.stdout + done.stderr


def tenon_divergence(tenon: str, model: str, stored: Path) -> float:
    """The stored file has 8 bytes of magic, three sizes, the tokens, and for each position a scale, a minimum and 16-bit codes."""
    length, vocabulary, chunks = np.fromfile(stored, np.int32, 3, offset=8)
    tokens = np.fromfile(stored, np.int32, length * chunks, offset=20).reshape(chunks, length)
    rows = np.memmap(stored, np.uint16, "r", 20 + tokens.nbytes).reshape(chunks, length - length // 2 - 1, -1)
    means, path = [], stored.with_suffix(".npy")
    for ids, codes in zip(tokens, rows, strict=True):
        run(tenon, "generate", model, "--prompt-tokens", ",".join(map(str, ids)), "--max-tokens", 1, "--device", "cpu", "--logits", path)
        logits = np.load(path)[length // 2 : -1].astype(np.float64)
        ours = logits - np.log(np.exp(logits).sum(1, keepdims=True))
        scale, minimum = np.hsplit(codes[:, :4].copy().view(np.float32), 2)
        base = scale * codes[:, 4 : 4 + vocabulary] + minimum
        means.append(np.where(base > LEAST_LOG_PROBABILITY, np.exp(base) * (base - ours), 0).sum(1).mean())
    return float(np.mean(means))


def main(perplexity: str, tenon: str, text: str, float_model: str, *models: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        stored = Path(folder) / "base"
        common = ["-c", CHUNK, "-b", CHUNK, "--chunks", CHUNKS, "--kl-divergence-base", stored]
        run(perplexity, "-m", float_model, "-f", text, *common)
        for model in models:
            theirs = float(re.findall(r"Mean +KLD: +([\d.]+)", run(perplexity, "-m", model, "--kl-divergence", *common))[0])
            ours = tenon_divergence(tenon, model, stored)
            print(f"{Path(model).name}: llama.cpp {theirs:.6f}, tenon {ours:.6f}, ratio {ours / theirs:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
