"""The side of transformers and PEFT in published.lua, as a contender."""

import torch
import transformers

import timing
from published_inputs import batch_of, contender

torch.set_flush_denormal(True)


def tensors_of(rows, length):
    return map(torch.from_numpy, batch_of(rows, length))


def training_step(model, **inputs):
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=2e-5, fused=True)
    model.train()

    def step():
        optimizer.zero_grad()
        loss = model(**inputs).loss
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def embed(name, dtype, rows, length):
    model = transformers.AutoModel.from_pretrained(name, dtype=dtype, add_pooling_layer=False)
    ids, mask = tensors_of(rows, length)
    return torch.inference_mode()(lambda: model(ids, mask).last_hidden_state.mul_(mask[..., None]))


def finetune(name, dtype, rows, length):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, dtype=dtype, num_labels=2)
    ids, mask = tensors_of(rows, length)
    return training_step(model, input_ids=ids, attention_mask=mask, labels=torch.arange(rows) % 2)


def lora(name, dtype, rows, length):
    import peft

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=16, target_modules=["q_proj", "v_proj"]))
    ids, mask = tensors_of(rows, length)
    labels = ids.masked_fill(mask == 0, -100)
    return training_step(model, input_ids=ids, attention_mask=mask, labels=labels, use_cache=False)


def decode(name, dtype, _, length):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    ids, mask = tensors_of(1, 1)
    options = {"attention_mask": mask, "max_new_tokens": length, "do_sample": False, "eos_token_id": None}
    return torch.inference_mode()(lambda: model.generate(ids, **options))


def classify(name, way, rows, side):
    torch.set_grad_enabled(False)
    model = transformers.AutoModelForImageClassification.from_pretrained(name, return_dict=False)
    model.to(memory_format=torch.channels_last)
    pixels = torch.arange(rows * 3 * side * side).sin().view(rows, 3, side, side)
    pixels = pixels.contiguous(memory_format=torch.channels_last)
    if way == "script":
        model = torch.jit.optimize_for_inference(torch.jit.trace(model, pixels, check_trace=False))
    return lambda: model(pixels)[0]


def load(job, name, form, rows, length):
    jobs = {each.__name__: each for each in (embed, finetune, lora, decode, classify)}
    return contender(jobs[job](name, form, int(rows), int(length)))


timing.serve(load)
