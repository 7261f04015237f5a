"""Writes families.safetensors: the logits that transformers gives for small models of each family, and for SmolLM2.

    python lm/testdata/families.py [FOLDER]

The weights come from a formula that the Go tests share, so only the configs, the shapes and some columns of the logits are stored.
With a folder, the models are kept there.
"""

import json
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

POSITIONS, COLUMNS = 80, 24
SIZES = {"vocab_size": 264, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4, "eos_token_id": 257}
SHARED = SIZES | {"num_key_value_heads": 2}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
GEMMA = SHARED | {"model_type": "gemma3_text", "head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 12}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 8, "patch_size": 4}

# These are in the form of transformers 4, and leave out what they can. Version 5's form of each is stored too.
CASES: dict[str, dict[str, Any]] = {
    "llama": SIZES | {"model_type": "llama"},
    "llama3": SHARED | {"model_type": "llama", "rope_theta": 500.0, "rope_scaling": LLAMA3, "tie_word_embeddings": True, "rms_norm_eps": 0.01},
    "llama-biases": SHARED | {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "rope_scaling": {"type": "linear", "factor": 2.0}},
    "mistral": SHARED | {"model_type": "mistral", "sliding_window": 12, "head_dim": 32},
    "qwen2": SHARED | {"model_type": "qwen2", "rope_theta": 1e6, "sliding_window": 12, "max_window_layers": 0},
    "qwen2-window": SHARED | {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 12, "max_window_layers": 1},
    "qwen3": SIZES | {"model_type": "qwen3", "num_key_value_heads": 1, "tie_word_embeddings": True},
    "gemma3": GEMMA | {"num_hidden_layers": 6, "rope_scaling": {"rope_type": "linear", "factor": 8.0}, "final_logit_softcapping": 5.0},
    "gemma3-vision": {
        "model_type": "gemma3",
        "text_config": GEMMA | {"sliding_window_pattern": 2, "query_pre_attn_scalar": 20, "rope_theta": 5e4, "rope_local_base_freq": 100.0},
        "vision_config": VISION,
        "mm_tokens_per_image": 4,
    },
}

SMOL_TEXT = (
    "<|im_start|>user\nHow do I bake bread?<|im_end|>\n<|im_start|>assistant\nMix 500 g of flour, 10 g of salt, 7 g of yeast and 350 ml of "
    "water. Knead the dough for ten minutes, and let it rise until it has doubled. Shape it, let it rise again, and bake it at 230 °C for "
    "half an hour. It is done when it sounds hollow.<|im_end|>"
)


def weights(name: str, shape: torch.Size, adds_one: bool) -> torch.Tensor:
    """Gives values that bfloat16, float16 and Q8_0 all hold exactly."""
    x = (np.arange(shape.numel(), dtype=np.uint64) + np.uint64(zlib.crc32(name.encode()))) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
    codes = torch.from_numpy((x >> np.uint64(56)).astype(np.float32) - 128).reshape(shape)
    if name.endswith("norm.weight"):
        return (codes / 4).floor() / 64 + (0 if adds_one else 1)
    return codes / 512


def some_columns(logits: torch.Tensor) -> torch.Tensor:
    return logits[0, :, :: logits.shape[-1] // COLUMNS].contiguous()


def run(folder: Path, given: dict[str, Any]) -> tuple[torch.Tensor, str]:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(given))
    AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder)).save_pretrained(folder)
    shapes = {name: tensor.shape for name, tensor in load_file(folder / "model.safetensors").items()}
    adds_one = given["model_type"].startswith("gemma")
    save_file({name: weights(name, shape, adds_one) for name, shape in shapes.items()}, folder / "model.safetensors", {"format": "pt"})
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    tokens = torch.tensor([[(i * i * 7 + i * 3 + 1) % 257 for i in range(POSITIONS)]])
    configs = [given, json.loads((folder / "config.json").read_text())]
    return some_columns(model(tokens).logits), json.dumps({"configs": configs, "shapes": shapes, "tokens": tokens[0].tolist()}, separators=(",", ":"))


def run_smol() -> tuple[torch.Tensor, str]:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokens = AutoTokenizer.from_pretrained(name)(SMOL_TEXT).input_ids
    logits = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)(torch.tensor([tokens])).logits
    return some_columns(logits), json.dumps({"text": SMOL_TEXT, "tokens": tokens}, separators=(",", ":"))


def main(folder: str) -> None:
    with torch.no_grad():
        results = {name: run(Path(folder) / name, given) for name, given in CASES.items()} | {"smol": run_smol()}
    logits, descriptions = {name: r[0] for name, r in results.items()}, {name: r[1] for name, r in results.items()}
    save_file(logits, Path(__file__).with_suffix(".safetensors"), descriptions)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1] if len(sys.argv) > 1 else temporary)
