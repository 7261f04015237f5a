"""Writes classes.txt, the character classes of the tokenizers package: classes.py FILE

That package takes its Unicode tables from several libraries of different ages, so each class is found by trying every character.
"""

import sys
from collections.abc import Callable

import tokenizers
from tokenizers import Regex, normalizers, pre_tokenizers

CHARACTERS = [chr(c) for c in range(1, 0x110000) if not 0xD800 <= c < 0xE000 and c != ord("|")]


def changed_by(change: Callable[[str], str], before: str = "", after: str = "") -> dict[str, str]:
    """Gives what becomes of each character that changes, when it stands between two texts."""
    results = change("|".join(before + c + after for c in CHARACTERS)).split("|")
    return {c: result for c, result in zip(CHARACTERS, results, strict=True) if result != before + c + after}


def removed_by(change: Callable[[str], str]) -> set[str]:
    return set(CHARACTERS) - set(change("".join(CHARACTERS)))


def matching(pattern: str) -> set[str]:
    return removed_by(normalizers.Replace(Regex(pattern + "+"), "").normalize_str)


def isolated_by(splitter: pre_tokenizers.PreTokenizer) -> set[str]:
    return {piece for piece, _ in splitter.pre_tokenize_str("aa" + "aa".join([*CHARACTERS, "|"]) + "aa") if len(piece) == 1}


def bert(**step: bool) -> Callable[[str], str]:
    steps = {"clean_text": False, "handle_chinese_chars": False, "strip_accents": False, "lowercase": False}
    return normalizers.BertNormalizer(**steps | step).normalize_str


def ranges(members: set[str]) -> str:
    codes = {ord(c) for c in members}
    firsts, lasts = sorted(c for c in codes if c - 1 not in codes), sorted(c for c in codes if c + 1 not in codes)
    return " ".join(f"{first:x}-{last:x}" for first, last in zip(firsts, lasts, strict=True))


def main(path: str) -> None:
    nfd = normalizers.NFD().normalize_str
    decomposing = set(changed_by(nfd))
    # U+0345 and U+0334 have the highest and the lowest combining class, so any other mark moves past one of them.
    moving = set(changed_by(nfd, before="\u0345")) | set(changed_by(nfd, after="\u0334"))
    classes = {
        "upper": matching(r"[\p{Lu}\p{Lt}]"),
        "lower": matching(r"\p{Ll}"),
        "caseless": matching(r"[\p{Lm}\p{Lo}]"),
        "mark": matching(r"\p{M}"),
        "number": matching(r"\p{N}"),
        "digit": isolated_by(pre_tokenizers.Digits(individual_digits=True)),
        "punctuation": isolated_by(pre_tokenizers.BertPreTokenizer()),
        "control": {"\0"} | {c for c, result in changed_by(bert(clean_text=True)).items() if not result},
        "chinese": set(changed_by(bert(handle_chinese_chars=True))),
        "accent": removed_by(bert(strip_accents=True)) - decomposing,
        "decomposing": decomposing,
        "combining": moving - decomposing,
    }
    lowered = changed_by(normalizers.Lowercase().normalize_str)
    with open(path, "w") as out:
        print(f"# Written by testdata/classes.py from tokenizers {tokenizers.__version__}. Do not edit.", file=out)
        for name, members in classes.items():
            print(name, ranges(members), file=out)
        print("lowercase", *(f"{ord(c):x}-{ord(result):x}" for c, result in lowered.items() if len(result) == 1), file=out)


if __name__ == "__main__":
    main(sys.argv[1])
