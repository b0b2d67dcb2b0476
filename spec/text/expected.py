"""Writes spec/text/tokenizers/ and expected.json.gz, from the tokenizers package and transformers.

Usage: python spec/text/expected.py. A tokenizer that is already there is kept, since training is not repeatable.
"""

import gzip
import json
import pathlib
import tempfile

import cases
import chats
import pipelines
import transformers
from tokenizers import Tokenizer

HERE = pathlib.Path(__file__).parent
CONFIGS = {
    "llama2": {"bos_token": "<s>", "eos_token": "</s>"},
    "llama3": {"bos_token": "<|begin_of_text|>", "eos_token": "<|eot_id|>"},
    "qwen": {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"},
    "bert": {"pad_token": "[PAD]"},
}
expected = {"tokenizers": [], "chats": [], "batches": [], "older": []}


def path_of(name):
    return HERE / "tokenizers" / name / "tokenizer.json"


def wrapped(name):
    return transformers.PreTrainedTokenizerFast(tokenizer_file=str(path_of(name)), **CONFIGS[name])


for train in pipelines.TRAINED:
    name = train.__name__
    if not path_of(name).exists():
        path_of(name).parent.mkdir(parents=True)
        train().save(str(path_of(name)), pretty=False)
    expected["tokenizers"].append({"name": name, "base": name, "cases": cases.cases(Tokenizer.from_file(str(path_of(name))), 26, name)})

for name, base, changes in pipelines.variants():
    tokenizer = pipelines.changed(path_of(base).read_text(), changes)
    sample = "".join(sentence[:22] for sentence in cases.SENTENCES) + " a\u0323\u0308\u0301\x01  <l>  <r>  <b> dog dogs lazy\n"
    chosen = [cases.case(tokenizer, " " + sample), cases.case(tokenizer, "tangle<s> e..e", " x <l>x")]
    expected["tokenizers"].append({"name": name, "base": base, "changes": changes, "cases": chosen})

TEXTS, PAIRS = [cases.SENTENCES[0], "the dog", ""], ["and we", cases.SENTENCES[1], "see"]
for options in [
    {},
    {"max_length": 6, "padding_side": "left"},
    {"max_length": 7, "pad_to_multiple_of": 4, "special_tokens": False},
    {"pairs": PAIRS, "max_length": 12},
    {"pairs": TEXTS, "max_length": 12},
    {"pairs": PAIRS, "max_length": 13, "truncation_side": "left"},
    {"pairs": PAIRS, "max_length": 40, "truncation": "only_second"},
]:
    tokenizer = wrapped("bert")
    tokenizer.truncation_side = options.get("truncation_side", "right")
    same = {key: options.get(key) for key in ("max_length", "padding_side", "pad_to_multiple_of")}
    result = tokenizer(
        TEXTS,
        options.get("pairs"),
        padding=True,
        truncation=options.get("truncation", "max_length" in options),
        add_special_tokens=options.get("special_tokens", True),
        return_token_type_ids=True,
        **{**same, "pad_to_multiple_of": None} if "pad_to_multiple_of" in options else same,
    )
    if "pad_to_multiple_of" in options:  # transformers takes this in one call only if it divides max_length
        result = tokenizer.pad(result, pad_to_multiple_of=options["pad_to_multiple_of"])
    expected["batches"].append({"texts": TEXTS, "options": options, **result})

for name, (base, template) in chats.TEMPLATES.items():
    tokenizer = wrapped(base)
    for messages, variables in chats.CONVERSATIONS:

        def apply(**options):
            return tokenizer.apply_chat_template(messages, chat_template=template, **variables, **options)

        whole = apply(return_dict=True, return_assistant_tokens_mask=True)
        case = {"name": name, "base": base, "config": {**CONFIGS[base], "chat_template": template}}
        case.update(messages=messages, variables=variables, whole=whole["input_ids"], mask=whole["assistant_masks"])
        case.update(text=apply(add_generation_prompt=True, tokenize=False), ids=apply(add_generation_prompt=True, return_dict=False))
        expected["chats"].append(case)

render = wrapped("qwen").apply_chat_template
expected["variables"] = chats.VARIABLES
expected["snippets"] = [[source, render(chats.turns("Hi"), chat_template=source, tokenize=False, **chats.VARIABLES)] for source in chats.SNIPPETS]


def older(base, **files):
    """What transformers makes of a trained tokenizer's vocab.txt, or its vocab.json and merges.txt, with these files."""
    text = "The Été DOG <new> isn't 今日 12345 e\u0301<s>[MASK] <|endoftext|>"
    with tempfile.TemporaryDirectory() as folder:
        Tokenizer.from_file(str(path_of(base))).model.save(folder)
        for name, content in files.items():
            pathlib.Path(folder, name + ".json").write_text(json.dumps(content))
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        texts = {path.name: path.read_text() for path in sorted(pathlib.Path(folder).iterdir())}
    ids = {name + "_id": getattr(tokenizer, name + "_id") for name in tokenizer.special_tokens_map}
    expected["older"].append({"files": texts, "text": text, "ids": tokenizer.encode(text, "a pair"), "fields": ids})


size = Tokenizer.from_file(str(path_of("qwen"))).get_vocab_size(False)
older("bert", tokenizer_config={"tokenizer_class": "BertTokenizer"})
older("bert", tokenizer_config={"tokenizer_class": "BertTokenizer", "do_lower_case": False, "tokenize_chinese_chars": False})
names = dict(bos_token="<s>", eos_token={"content": "<|endoftext|>", "lstrip": True}, unk_token="<s>")
added = {"<new>": size, "<s>": size + 1}
config = {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True, "add_bos_token": True}
older("qwen", tokenizer_config=config, special_tokens_map=names, added_tokens=added)
listed = {str(size): {"content": "<|endoftext|>", "special": True}, str(size + 1): {"content": "<new>", "rstrip": True}}
older("qwen", tokenizer_config={"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": listed})
older("qwen", tokenizer_config={"tokenizer_class": "RobertaTokenizer"}, added_tokens={name: size + i for i, name in enumerate(["<s>", "</s>", "<unk>", "<pad>", "<mask>"])})

(HERE / "expected.json.gz").write_bytes(gzip.compress(json.dumps(expected, ensure_ascii=False).encode(), mtime=0))
