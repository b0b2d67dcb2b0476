"""The Python half of scripts/compare-tokenizers: prints a line of JSON for each tokenizer, and one for each case."""

import json
import pathlib
import sys

import cases
import pipelines
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

PUBLISHED = """sentence-transformers/all-MiniLM-L6-v2 google-bert/bert-base-uncased google-bert/bert-base-cased
FacebookAI/roberta-base FacebookAI/xlm-roberta-base HuggingFaceTB/SmolLM2-135M-Instruct openai-community/gpt2
google-t5/t5-small google/flan-t5-small openai/whisper-tiny""".split()
TINY = pathlib.Path(__file__).parent / "tokenizers"

count, pattern = int(sys.argv[1]), sys.argv[2]


def report(header, load, count):
    if pattern in header["name"]:
        for record in [header, *cases.cases(load(), count, header["name"])]:
            print(json.dumps(record))


for name in PUBLISHED:
    report({"name": name}, lambda: Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")), count)
for train in pipelines.TRAINED:
    name = train.__name__
    report({"name": "tiny " + name, "base": name}, lambda: Tokenizer.from_file(str(TINY / name / "tokenizer.json")), count)
for name, base, changes in pipelines.variants():
    tokenizer = pipelines.changed((TINY / base / "tokenizer.json").read_text(), changes)
    report({"name": "variant " + name, "base": base, "changes": changes}, lambda: tokenizer, count // 20)
