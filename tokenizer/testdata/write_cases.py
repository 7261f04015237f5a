"""Writes tokenizers, and the ids and text that the tokenizers package gives with them: write_cases.py FOLDER [GROUP...]

Without a group, it trains a small tokenizer in each family's configuration. The group "hub" adds published ones,
and "long" also tries each character of the Unicode planes that are in use. TENON_SEED draws other texts.
"""

import json
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, trainers

Settings = dict[str, Any]
rng = random.Random(int(os.environ.get("TENON_SEED", "1")))

# Each has its name for the pre-tokeniser in GGUF, if GGUF can hold it.
PUBLISHED = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "smollm",
    "openai-community/gpt2": "gpt-2",
    "FacebookAI/roberta-base": None,
    "sentence-transformers/all-MiniLM-L6-v2": None,
    "google-bert/bert-base-multilingual-cased": None,
}
SAMPLE = (
    "the The THE of and token tokens tokenizer unbelievable HTTPServer camelCase snake_case don't DON'T I'll we've He'S it'ſ 'd 're do not "
    "0 7 42 123 2024 1234567 3.14 1,000 ½ ² Ⅷ ٣٤ １２ café cafe\u0301 naïve Ångström \u212b İstanbul ΟΔΟΣ straße ẞ ǅ ﬁ привет Мир 東京 こんにちは "
    "한국어 \u1112\u1161\u11ab हिन्दी क़ ไทย مرحبا שָׁלוֹם Việt e\u0302\u0323 🙂 👩‍👩‍👧 🇯🇵 𠀀 . , ! ? ... -- // (x) {} a/b $5 # ## ##ing “a” — ¿ ▁ ▁▁ Ġ Ċ "
    "<0x41> < > <| |> s> <s </ [ ] \0 \x01 \x1c \x7f \xad \u200b \u200d \ufeff \ufffd \ue000 \U0010ffff \u0301 \u034f \U00011f04 \U000105c9"
)
WORDS = SAMPLE.split(" ")
SPACES = [" "] * 12 + [""] * 6 + ["  ", "   ", "\n", "\n\n", "\r\n", "\t", " \n ", "\x0b", "\x85", "\xa0", "\u2003", "\u2028", "\u3000", "\u180e"]
BLOCKS = [(0x20, 0x7F), (0, 0x250), (0x300, 0x370), (0x370, 0x3400), (0x1100, 0x1200), (0xA000, 0xD800), (0xF900, 0x20000), (0x20000, 0x110000)]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
LINE_ENDS = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = CONTRACTIONS + r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + LINE_ENDS
QWEN2 = LLAMA3.replace("{1,3}", "")
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = f"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|" + r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + LINE_ENDS


def sentence(words: list[str], length: int) -> str:
    return rng.choice(SPACES) + "".join(rng.choice(words) + rng.choice(SPACES) for _ in range(length))


def texts(added: list[str], long: bool) -> Iterator[str]:
    yield from ["", *sorted(set(SPACES)), *WORDS, *added]
    for unit in [" ", "\n", " \n", "a", "A", "ab", "=", "1", "東", "🙂", "\u0301", "\u0323\u0301", *added[:2]]:
        yield from (f"e{unit * count}x" for count in (2, 3, 31, 32, 33, 98, 99, 300))
    for _ in range(300):
        yield sentence(WORDS + added * (1 + 40 // len(added)), rng.randrange(1, 25))
        blocks = rng.sample(BLOCKS, 3)
        yield "".join(chr(rng.randrange(*rng.choice(blocks))) + rng.choice(["", "", "", " ", "a"]) for _ in range(rng.randrange(1, 30)))
    yield sentence(WORDS, 2000)
    if long:
        codes = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200)]
        for start in range(0, len(codes), 64):
            yield "".join(f"e{chr(c)}\u0323t 1{chr(c)}. " for c in codes[start : start + 64])


def step(kind: str, **settings: Any) -> Settings:
    return {"type": kind, **settings}


def byte_level(prefix: bool = False, regex: bool = False) -> Settings:
    return step("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def split(behavior: str, **pattern: str) -> Settings:
    return step("Split", pattern=pattern, behavior=behavior, invert=False)


def splitters(*steps: Settings) -> Settings:
    return step("Sequence", pretokenizers=steps)


def added_token(content: str, special: bool = True, **settings: bool) -> Settings:
    return {"id": 0, "content": content, "special": special} | dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | settings


def train(settings: Settings, model: Settings, added: list[Settings], starts: bool) -> Settings:
    """Trains a BPE model, and gives its tokenizer.json. The first three added tokens are in the model's vocabulary too."""
    file = {"version": "1.0", "added_tokens": [], "model": step("BPE", vocab={}, merges=[]), **settings}
    tokenizer = Tokenizer.from_str(json.dumps(file))
    in_bytes = settings["decoder"] == byte_level()
    alphabet = [chr(c) for c in [*range(33, 127), *range(161, 173), *range(174, 324)]] if in_bytes else []
    first = [token["content"] for token in added[:3]] + [f"<0x{b:02X}>" for b in range(256) if model.get("byte_fallback")]
    trainer = trainers.BpeTrainer(vocab_size=1200, special_tokens=first, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([sentence(WORDS, 5) for _ in range(600)] + [unit * 16 for unit in " \na=1"] * 30, trainer)
    file["model"] = json.loads(tokenizer.to_str())["model"] | model
    vocabulary = file["model"]["vocab"]
    if model.get("ignore_merges"):
        vocabulary.setdefault("ĠHTTPServerÃ©", len(vocabulary))
        del file["model"]["merges"][-100:]
    if model.get("byte_fallback"):
        # A converted SentencePiece model has a merge for each way to make a token from two others.
        cuts = [(token[:i], token[i:]) for token in vocabulary if token not in first for i in range(1, len(token))]
        merges = [(left, right) for left, right in cuts if left in vocabulary and right in vocabulary]
        file["model"]["merges"] = sorted(merges, key=lambda pair: (vocabulary[pair[0] + pair[1]], vocabulary[pair[0]]))
    file["added_tokens"] = [token | {"id": vocabulary.get(token["content"], len(vocabulary) + i - 3)} for i, token in enumerate(added)]
    if starts:
        start = added[1]["content"]
        single = [{"SpecialToken": {"id": start, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
        pair = [*single, {"Sequence": {"id": "B", "type_id": 1}}]
        template = step("TemplateProcessing", single=single, pair=pair, special_tokens={start: {"id": start, "ids": [1], "tokens": [start]}})
        file["post_processor"] = step("Sequence", processors=[byte_level(), template]) if in_bytes else template
    return file


def trained() -> Iterator[tuple[str, Settings, str | None]]:
    """Gives each family's name, its tokenizer.json, and its name for the pre-tokeniser in GGUF."""
    chat = [added_token(t) for t in ("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|eot_id|>")] + [added_token("<think>", False)]
    for name, pattern, pre in ("llama3", LLAMA3, "llama-bpe"), ("qwen", QWEN2, "qwen2"), ("tekken", TEKKEN, "tekken"):
        settings: Settings = {"pre_tokenizer": splitters(split("Isolated", Regex=pattern), byte_level()), "decoder": byte_level()}
        settings["normalizer"] = step("NFC") if name == "qwen" else None
        yield name, train(settings, {"ignore_merges": name != "qwen"}, chat, name != "qwen"), pre

    fallback = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    ends = [added_token(t) for t in ("<unk>", "<s>", "</s>")]
    spell = step("Replace", pattern={"String": " "}, content="▁")
    unspell = [step("Replace", pattern={"String": "▁"}, content=" "), step("ByteFallback"), step("Fuse")]
    decoder = step("Sequence", decoders=[*unspell, step("Strip", content=" ", start=1, stop=0)])
    llama2 = {"normalizer": step("Sequence", normalizers=[step("Prepend", prepend="▁"), spell]), "decoder": decoder}
    yield "llama2", train(llama2, fallback, ends, True), "default"
    yield "llama2-normalized", train(llama2, fallback, [token | {"normalized": True} for token in ends], True), None
    mistral = {"pre_tokenizer": step("Metaspace", replacement="▁", prepend_scheme="first", split=False), "decoder": decoder}
    yield "mistral", train(mistral, fallback, [*ends, added_token("[INST]")], True), "default"
    gemma = {"normalizer": spell, "pre_tokenizer": split("MergedWithPrevious", String=" "), "decoder": step("Sequence", decoders=unspell)}
    yield "gemma3", train(gemma, fallback, [*ends, added_token("<start_of_turn>"), added_token("<table>", False)], True), "default"

    # These have the settings that are accepted, but that no family above uses.
    odd = [*ends, added_token("<l>", lstrip=True), added_token("<r>", rstrip=True), added_token("<r>>"), added_token("<Low>", False, normalized=True)]
    metaspace = step("Metaspace", replacement="▁", prepend_scheme="always", split=True)
    lowered = step("Sequence", normalizers=[step("NFD"), step("Lowercase")])
    yield "metaspace", train({"normalizer": lowered, "pre_tokenizer": metaspace, "decoder": metaspace}, {"unk_token": "<unk>"}, odd, False), None
    cuts = [
        split("Removed", String="\t"),
        split("MergedWithNext", String=" "),
        split("MergedWithPrevious", String="."),
        split("Contiguous", String="="),
    ]
    settings = {"pre_tokenizer": splitters(*cuts, step("Digits", individual_digits=False)), "decoder": None}
    yield "splits", train(settings, {"unk_token": "<unk>", "fuse_unk": True}, odd, False), None
    yield "prefixed", train({"pre_tokenizer": byte_level(True, True), "decoder": byte_level()}, {}, odd, False), None


def write_gguf(path: Path, file: Settings, pre: str) -> None:
    """Stores a vocabulary in the way of llama.cpp's converter."""
    model = file["model"]
    ids = model["vocab"] | {token["content"]: token["id"] for token in file["added_tokens"]}
    tokens = sorted(ids, key=lambda token: ids[token])
    kinds = {token["content"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED for token in file["added_tokens"]}
    out = gguf.GGUFWriter(path, "llama")
    out.add_tokenizer_pre(pre)
    out.add_token_list(tokens)
    if model.get("byte_fallback"):
        kinds |= {f"<0x{b:02X}>": gguf.TokenType.BYTE for b in range(256)} | {"<unk>": gguf.TokenType.UNKNOWN}
        out.add_tokenizer_model("llama")
        out.add_token_scores([-float(i) for i in range(len(tokens))])
        out.add_add_space_prefix(any(s["type"] == "Strip" for s in file["decoder"]["decoders"]))
    else:
        out.add_tokenizer_model("gpt2")
        out.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]])
    out.add_token_types([kinds.get(token, gguf.TokenType.NORMAL) for token in tokens])
    out.add_bos_token_id(1)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.close()


def write(folder: Path, content: str, pre: str | None, long: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(content, "utf-8")
    file = json.loads(content)
    if pre:
        write_gguf(folder / "vocabulary.gguf", file, pre)
    tokenizer = Tokenizer.from_str(content)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    cases = []
    for text in texts([token["content"] for token in file["added_tokens"]], long):
        tokenizer.encode_special_tokens = True
        plain = tokenizer.encode(text, add_special_tokens=False).ids
        tokenizer.encode_special_tokens = False
        ids = tokenizer.encode(text).ids
        cases.append({"text": text, "ids": ids, "plain": plain, "decoded": tokenizer.decode(ids, skip_special_tokens=False)})
    (folder / "cases.json").write_text(json.dumps(cases))


def main(folder: Path, groups: list[str]) -> None:
    for name, file, pre in trained():
        write(folder / "trained" / name, json.dumps(file), pre, "long" in groups and name in ("qwen", "tekken", "metaspace"))
    for name, pre in PUBLISHED.items() if "hub" in groups else ():
        content = Path(hf_hub_download(name, "tokenizer.json")).read_text("utf-8")
        write(folder / "hub" / name.split("/")[1], content, pre, "long" in groups and ("Smol" in name or "Mini" in name))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
