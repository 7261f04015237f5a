"""Writes GGUF files with the gguf package, and the float32 values that it reads from them: write_files.py FOLDER"""

import sys
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value

WIDENED = ["F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]


def finish(out: gguf.GGUFWriter) -> None:
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(1)
    whole, split = gguf.GGUFWriter(folder / "whole.gguf", "test"), gguf.GGUFWriter(folder / "split.gguf", "test", split_max_tensors=12)
    whole.add_custom_alignment(128)
    for kind in Value:
        sample = {"FLOAT": 1.5, "BOOL": True, "STRING": "é", "ARRAY": ["a", "b"]}.get(kind.name.rstrip("123468"), 7)
        whole.add_key_value(f"one.{kind.name}", sample, kind)
        whole.add_key_value(f"many.{kind.name}", [sample] * 2, Value.ARRAY, kind)
    # Random bytes reach every code, and scales that are subnormal, infinite or NaN. Each tensor has its type's name.
    for kind in Type:
        if kind == Type.Q8_1:  # It is never stored, and the package and llama.cpp disagree on its size.
            continue
        values, size = gguf.GGML_QUANT_SIZES[kind]
        data = rng.integers(0, 256, (2, 300, 1024 // values * size) if kind == Type.Q6_K else (2, 9, 1024 // values * size), np.uint8)
        data[0, 0, size:] = 0
        data.tofile(folder / f"{kind.name}.raw")
        if kind.name in WIDENED:
            with np.errstate(all="ignore"):
                gguf.dequantize(data, kind).tofile(folder / f"{kind.name}.float32")
        for out in whole, split:
            out.add_tensor(kind.name, data, raw_dtype=kind)
    finish(whole)
    finish(split)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
