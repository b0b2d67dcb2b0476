"""PyTorch's side of inference.lua: a contender, or with arguments a process that makes one prediction.

Usage: python inference_torch.py [classify MODEL PHOTO | generate MODEL PROMPT]
"""

import sys

import torch

import timing

torch.set_grad_enabled(False)
torch.set_flush_denormal(True)


def load_resnet(name):
    import timm

    return timm.create_model("hf-hub:" + name, pretrained=True).eval()


def load_gpt2(name, prompt):
    from transformers import AutoTokenizer, GPT2LMHeadModel

    tokenizer = AutoTokenizer.from_pretrained(name)
    return GPT2LMHeadModel.from_pretrained(name).eval(), tokenizer, torch.tensor([tokenizer.encode(prompt)])


def resnet_ways(name, batch):
    from torch._inductor import config

    config.freezing = True
    model = load_resnet(name).to(memory_format=torch.channels_last)
    x = torch.randn(int(batch), 3, 224, 224).contiguous(memory_format=torch.channels_last)
    traced = torch.jit.trace(model, x[:1], check_trace=False)
    forms = {
        "eager": model,
        "TorchScript, frozen": torch.jit.freeze(traced),
        "TorchScript, optimised": torch.jit.optimize_for_inference(traced),
        "torch.compile": torch.compile(model, dynamic=False),
    }
    return {way: lambda form=form: form(x) for way, form in forms.items()}


def gpt2_ways(name, prompt, count):
    model, _, ids = load_gpt2(name, prompt)

    @torch.inference_mode()
    def generate():
        model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=int(count), eos_token_id=None)

    @torch.inference_mode()
    def loop():
        new, cache = ids, None
        for _ in range(int(count)):
            output = model(new, past_key_values=cache, use_cache=True, logits_to_keep=1)
            new, cache = output.logits.argmax(-1), output.past_key_values

    return {"generate": generate, "a plain loop": loop}


def load(kind, *fields):
    """Tries each way of doing the work, and answers with the name of the fastest."""
    runs, seconds = {}, {}
    for way, once in {"resnet": resnet_ways, "gpt2": gpt2_ways}[kind](*fields).items():
        runs[way] = lambda count, once=once: [once() for _ in range(count)]
        runs[way](2)
        sample = timing.sampler(runs[way])
        seconds[way] = min(sample(0.2), sample(0.2))
    best = min(seconds, key=seconds.get)
    return runs[best], f"{torch.__version__}, {best}"


def classify(name, photo):
    import timm
    from PIL import Image

    model = load_resnet(name)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    print(model(prepare(Image.open(photo).convert("RGB"))[None]).softmax(-1).topk(5))


def generate(name, prompt):
    model, tokenizer, ids = load_gpt2(name, prompt)
    print(tokenizer.decode(model(ids, logits_to_keep=1).logits.argmax()))


if len(sys.argv) > 1:
    {"classify": classify, "generate": generate}[sys.argv[1]](*sys.argv[2:])
else:
    timing.serve(load)
