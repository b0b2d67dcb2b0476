"""Writes what spec/models/ expects, from transformers, tokenizers and timm.

Usage: python spec/models/expected_values.py PHOTOS, where the folder has chelsea.png, coffee.png and rocket.jpg.
"""

import json
import pathlib
import sys
import tempfile

import numpy
import timm
import tokenizers
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file

HERE = pathlib.Path(__file__).parent
TEXTS = json.loads((HERE / "texts.json").read_text())
PROMPT = "The history of the steam engine begins with"
torch.set_grad_enabled(False)
torch.manual_seed(1)
expected = {}


def add_tokens(name, tokenizer):
    for i, text in enumerate(TEXTS):
        expected[f"{name}.ids{i + 1}"] = torch.tensor(tokenizer.encode(text).ids, dtype=torch.int32)


def add_generated(name, model, ids, count):
    result = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False)
    expected[name + ".greedy"] = result.int()


def tiny():
    """A GPT-2 and a tokenizer that are small enough to keep, for the specs that need no hub."""
    folder = HERE / "tiny"
    folder.mkdir(exist_ok=True)
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(TEXTS, vocab_size=400, min_frequency=1, special_tokens=["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    tokenizer.save_model(str(folder))
    add_tokens("tiny", tokenizer)

    config = dict(vocab_size=400, n_positions=48, n_embd=12, n_layer=2, n_head=3, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**config)).eval()
    for parameter in model.parameters():  # large matrices and small biases make a varied continuation
        parameter += torch.randn_like(parameter) * (0.6 if parameter.ndim == 2 else 0.1)
    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved)
        for name in "config.json", "model.safetensors":
            (folder / name).write_bytes(pathlib.Path(saved, name).read_bytes())
    ids = torch.tensor([[5, 301, 17, 399, 64], [200, 1, 88, 88, 256]])
    with torch.enable_grad():
        output = model(ids, labels=ids)
        output.loss.backward()
    expected["tiny.logits"] = output.logits.detach()
    expected["tiny.position_gradient"] = model.transformer.wpe.weight.grad[:5].clone()
    expected["tiny.token_gradient"] = model.transformer.wte.weight.grad[:20].clone()
    add_generated("tiny", model, ids, 30)


def distilgpt2():
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name).backend_tokenizer
    add_tokens("distilgpt2", tokenizer)
    model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    ids = torch.tensor([tokenizer.encode(PROMPT).ids])
    expected["distilgpt2.logits"] = model(ids).logits[0, :, ::29].contiguous()
    add_generated("distilgpt2", model, ids, 50)


def pattern(height, width):
    """The picture that support.lua makes too: smooth parts, edges and fine detail, in whole numbers."""
    y, x = numpy.mgrid[:height, :width]
    planes = [(x * x + y * y) // 97 % 256, x * y // 13 % 256, (x // 24 + y // 40) % 2 * 255]
    return Image.fromarray(numpy.stack(planes, -1).astype(numpy.uint8))


def resnet(depth, photos):
    model = timm.create_model(f"hf-hub:timm/resnet{depth}.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    images = {"wide": pattern(301, 450), "tall": pattern(190, 131)}
    for file in "chelsea.png", "coffee.png", "rocket.jpg":
        images[file] = Image.open(photos / file).convert("RGB")
    for name, image in images.items():
        expected[f"resnet{depth}.{name}"] = model(prepare(image)[None])[0]
    for name in "wide", "tall":
        expected["prepared." + name] = prepare(images[name])[:, ::13, ::11].contiguous()


tiny()
distilgpt2()
resnet(18, pathlib.Path(sys.argv[1]))
resnet(50, pathlib.Path(sys.argv[1]))
save_file(expected, HERE / "expected.safetensors")
