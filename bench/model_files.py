"""Fills a folder with the files of the model rows: NAME.onnx, and its input in NAME.npz. A file that is there is kept."""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

from networks import NETWORKS, PHOTOS, TOKENS, Arrays, photos

MINILM, KOKORO = "Xenova/all-MiniLM-L6-v2", "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# The first two sentences of networks.TEXT, in the phonetic alphabet.
SPEECH = (
    "ɐ lˈaɪthaʊs stˈændz wˌɛɹ ðə ɹˈɪvɚ mˈiːts ðə sˈiː. ɪts kˈiːpɚ klˈaɪmz ðə stˈɛɹz ˈiːtʃ ˈiːvnɪŋ, tɹˈɪmz ðə lˈæmp ænd ɹˈaɪts ðə wˈɛðɚɹ ɪn ɐ bˈʊk."
)

# A recipe writes a model to a path, and returns its input. It gets the folder for the files that it is made from.
Recipe = Callable[[Path, Path], Arrays]


def piper_inputs() -> Arrays:
    """Both scales of noise are 0, so that the answer can be checked. The same work is done."""
    table = json.loads(Path(hf_hub_download(PIPER[0], PIPER[1] + ".json")).read_bytes())["phoneme_id_map"]
    ids = [table[sign][0] for sign in "_".join("^" + SPEECH)[: TOKENS - 1] + "$"]
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.array([0, 1, 0], np.float32)}


def kokoro_inputs() -> Arrays:
    """The voice is a random one."""
    table = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_bytes())["model"]["vocab"]
    ids = [0, *(table[sign] for sign in SPEECH[: TOKENS - 2]), 0]
    voice = np.random.default_rng(1).normal(0, 0.1, (1, 256)).astype(np.float32)
    return {"input_ids": np.array([ids]), "style": voice, "speed": np.ones(1, np.float32)}


def minilm_inputs() -> Arrays:
    return NETWORKS["minilm"].inputs(1, published=True)


def downloaded(repository: str, file: str, inputs: Callable[[], Arrays]) -> Recipe:
    def recipe(_: Path, path: Path) -> Arrays:
        shutil.copyfile(hf_hub_download(repository, file), path)
        return inputs()

    return recipe


def exported(name: str, published: bool = True) -> Recipe:
    """The batch size may vary in the file, and so may the length of a text."""

    def recipe(_: Path, path: Path) -> Arrays:
        network = NETWORKS[name]
        example = network.inputs(2, published)  # The exporter takes a size of 1 for a fixed one.
        axes = tuple({0: "batch"} if network.arrays else {0: "batch", 1: "tokens"} for _ in example)
        torch.onnx.export(
            network.module(published),
            tuple(map(torch.from_numpy, example.values())),
            path,
            input_names=list(example),
            output_names=list(network.outputs),
            dynamic_shapes=(axes,) if network.architecture else axes,
            external_data=False,
            verbose=False,
        )
        return network.inputs(1, published)

    return recipe


def at_batch(name: str, batch: int) -> Recipe:
    def recipe(folder: Path, path: Path) -> Arrays:
        path.hardlink_to(make(folder, f"{name}-b1"))
        return NETWORKS[name].inputs(batch, published=False)

    return recipe


def derived(original: str, convert: Callable[[Path, Path], None]) -> Recipe:
    def recipe(folder: Path, path: Path) -> Arrays:
        convert(make(folder, original), path)
        return dict(np.load(folder / f"{original}.npz"))

    return recipe


def without_shapes(source: Path) -> onnx.ModelProto:
    """The quantisers transpose some weights, and then fail on the shapes that the exporter recorded for them."""
    model = onnx.load(source)
    model.graph.ClearField("value_info")
    return model


def quantize_dynamically(source: Path, path: Path) -> None:
    quantization.quantize_dynamic(without_shapes(source), path, weight_type=quantization.QuantType.QInt8)


class Calibration:
    def __init__(self) -> None:
        self.batches = iter(photos(len(PHOTOS))[:, None])

    def get_next(self) -> Arrays | None:
        return next(({"pixel_values": batch} for batch in self.batches), None)


def quantize_statically(source: Path, path: Path) -> None:
    """Unsigned activations with signed weights are ONNX Runtime's fastest pair on x86."""
    kinds = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
    quantization.quantize_static(without_shapes(source), path, Calibration(), quantization.QuantFormat.QDQ, per_channel=True, **kinds)


def optimize(source: Path, path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), "bert", num_heads=12, hidden_size=384).save_model_to_file(str(path))


def quantize_to_4_bits(source: Path, path: Path) -> None:
    """Accuracy level 4 lets a runtime multiply in 8 bits, which is ONNX Runtime's fastest way on a CPU."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


CPU_RECIPES = {
    "minilm": downloaded(MINILM, "onnx/model.onnx", minilm_inputs),
    "minilm-int8": downloaded(MINILM, "onnx/model_quantized.onnx", minilm_inputs),
    "minilm-optimized": derived("minilm", optimize),
    "minilm-int4": derived("minilm", quantize_to_4_bits),
    **{name: exported(name) for name in NETWORKS if name != "minilm"},
    "bert-int8": derived("bert", quantize_dynamically),
    "resnet50-qdq": derived("resnet50", quantize_statically),
    "mobilenetv3-qdq": derived("mobilenetv3", quantize_statically),
    "piper": downloaded(*PIPER, piper_inputs),
    "kokoro": downloaded(KOKORO, "onnx/model.onnx", kokoro_inputs),
    "kokoro-int8": downloaded(KOKORO, "onnx/model_quantized.onnx", kokoro_inputs),
}
GPU_RECIPES = {f"{name}-b1": exported(name, published=False) for name in NETWORKS} | {f"{name}-b16": at_batch(name, 16) for name in NETWORKS}
RECIPES = CPU_RECIPES | GPU_RECIPES


def make(folder: Path, name: str) -> Path:
    path = folder / f"{name}.onnx"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:  # An interrupted recipe leaves no file behind.
            draft = Path(scratch) / path.name
            np.savez(path.with_suffix(".npz"), allow_pickle=False, **RECIPES[name](folder, draft))
            draft.replace(path)
        print(f"{path}: {path.stat().st_size / 1e6:.0f} MB", flush=True)
    return path


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the files to make (default: all of the device's)")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"), help="the GPU's files have random weights, and need no network")
    options = parser.parse_intermixed_args(argv)
    if unknown := [name for name in options.names if name not in RECIPES]:
        parser.error(f"there is no {', '.join(unknown)}, only {', '.join(RECIPES)}")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.names or (CPU_RECIPES if options.device == "cpu" else GPU_RECIPES):
        make(options.folder, name)


if __name__ == "__main__":
    main(sys.argv[1:])
