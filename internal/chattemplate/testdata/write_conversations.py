"""Writes what transformers makes of some conversations under chat templates: write_conversations.py FOLDER TEMPLATE.jinja...

With no arguments, it rewrites features.json, whose short templates each try a few features of Jinja.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

FEATURES = [
    "a\n  {% if true %}\n b\n\t{% endif %}\nc {% if true %} d{% endif %}\n",
    "{{ 1 }} a {{ 2 }}{%- if true %}{{ 3 }}{% endif -%}{{ 4 }} b\r\n{# c #}\n  {#- d -#}  e\n\n",
    "a\n  {%+ if true +%}\nb{% endif %} {% raw %}{{ x }}{% if %}{% endraw %}",
    r"""{{ 'a\r\n\x41\u00e9\101\q\'' "b}}" }}{{ {'a': {'b': none}}.a.b }}{{ true }}{{ missing }}""",
    "{% set x = 1 %}{% for i in [1, 2, 3] %}{{ x }}{{ y }}{% set x = x + i %}{% set y = i %}{% set i = 7 %}{{ x }}{{ i }}{% endfor %}{{ x }}",
    "{% for k, v in {'a': 1, 'b': 2}.items() if k != 'a' %}{{ k }}={{ v }}{% else %}none{% endfor %}",
    "{% set ns = namespace(n=0) %}{% for m in messages[::-1] %}{% if loop.last %}{% break %}{% endif %}"
    "{% set ns.n = ns.n + 1 %}{% endfor %}{{ ns.n }}",
    "{% macro f(n, end='.') %}{{ n }}{{ f(n - 1) if n else end }}{% endmacro %}{{ f(3) }}{% set x %} a {% endset %}{{ x|trim }}",
    "{{ messages|tojson }}{{ messages|tojson(indent=2, sort_keys=true) }}"
    "{{ ['é😀\u2028<', [], {}]|tojson(ensure_ascii=true, separators=(',', ':')) }}",
    "{{ 'a,b,c'.split(',', 1)[1] }} {{ 'a,b,c'.rsplit(',', 1)[0] }} {{ ' a  b '.split()|join('+') }} {{ 'éa'.find('a') }} {{ '-'.join('ab') }}",
    r"[{{ '\x1c\u3000a\u2003'|trim }}{{ '\u3000a '.lstrip() }}{{ 'xax'.rstrip('x') }}{{ 'ab'.startswith(('c', 'a')) }}]",
    "{{ '{}{{{x}}}'.format(1, x='y') }} {{ 'aaa'|replace('a', 'b', 2) }} {{ 'a\\n\\nb'|indent(2, true) }} "
    "{{ '-' * 3 }} {{ -1 % 3 }} {{ 6 // 2 * 3 }}",
    "{{ messages|selectattr('content')|map(attribute='content')|map('trim')|join('|') }} {{ [0, 1, 2]|select|list|length }}",
    "{{ true == x is undefined }} {{ 'a' is sequence }} {{ 2 is in [2] }} {{ 1 is not eq 2 }} {{ tools is none }} {{ strftime_now('%%') }}",
    "{{ bos_token }}{% for m in messages %}{{ '<|' + m.role + '|>' + m.content|trim + eos_token }}{% endfor %}"
    "{{ '<|assistant|>' if add_generation_prompt }}",
]
SPECIAL = re.compile(r"<[|｜][^<>|｜\s'\"]+[|｜]>|\[/?[A-Z_]+\]|<\w+_of_turn>")
SYSTEM = {"role": "system", "content": "Be brief. "}


def turns(*contents: str) -> list[dict[str, str]]:
    return [{"role": ["user", "assistant"][i % 2], "content": content} for i, content in enumerate(contents)]


CONVERSATIONS = [
    turns("Hello"),
    [SYSTEM, *turns(" Is 1 < 2, or a[0] > b?\n", "Yes.", "\u3000Grüße, 東京 🙂\x1c")],
    turns("{{ 1 + 1 }} {% if x %} {# \\n ' \"", "", "\n"),
    turns("Why?", "<think>\nHmm.\n</think>\n\nBecause.", "<tool_response>1</tool_response>", "<think>\nSo.\n</think>\n\nOne.", "And? /no_think"),
    [SYSTEM, *turns("a", "b", "c", "d", "e")],
    [*turns("a"), *turns("b")],
]


def byte_tokenizer(templates: list[str]) -> Any:
    """Returns a tokenizer of bytes, which also has all that look like special tokens in the templates."""
    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(sorted({"<s>", "</s>", "<|user|>", "<|system|>", "<|assistant|>", *SPECIAL.findall(" ".join(templates))}))
    tokenizer.add_tokens(["<think>", "</think>"])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")


def case(tokenizer: Any, template: str, messages: list[dict[str, str]]) -> dict[str, Any]:
    try:
        text = tokenizer.apply_chat_template(messages, chat_template=template, add_generation_prompt=True, tokenize=False)
        ids = tokenizer.apply_chat_template(messages, chat_template=template, add_generation_prompt=True, return_dict=False)
    except Exception as error:  # A template may raise anything.
        return {"messages": messages, "error": str(error)}
    return {"messages": messages, "text": text, "ids": ids}


def main(arguments: list[str]) -> None:
    if not arguments:
        tokenizer = byte_tokenizer([])
        texts = {template: case(tokenizer, template, CONVERSATIONS[1])["text"] for template in FEATURES}
        features = {"messages": CONVERSATIONS[1], "texts": texts}
        Path(__file__).with_name("features.json").write_text(json.dumps(features, indent=1) + "\n")
        return
    folder, templates = Path(arguments[0]), {Path(path).stem: Path(path).read_text(encoding="utf-8") for path in arguments[1:]}
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = byte_tokenizer(list(templates.values()))
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    cases = {name: {"source": source, "cases": [case(tokenizer, source, c) for c in CONVERSATIONS]} for name, source in templates.items()}
    (folder / "cases.json").write_text(json.dumps(cases))


if __name__ == "__main__":
    main(sys.argv[1:])
