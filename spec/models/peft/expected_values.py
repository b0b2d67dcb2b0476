"""Writes this folder's files: a tiny random Llama, PEFT's adapter before and after 20 steps, and PEFT's results.

It needs transformers and PEFT. compare.py checks much more against them, but keeps nothing.
"""

import pathlib

import peft
import torch
import transformers
from safetensors.torch import save_file

HERE = pathlib.Path(__file__).parent
STEPS, BATCH, LENGTH, WORDS = 20, 4, 6, 24


def tiny_llama(**changes):
    config = transformers.LlamaConfig(
        vocab_size=WORDS, hidden_size=8, intermediate_size=12, num_hidden_layers=2, num_attention_heads=2,
        num_key_value_heads=1, max_position_embeddings=16, initializer_range=0.3, **changes)
    return transformers.LlamaForCausalLM(config)


def padded_batch(rows):
    ids = torch.randint(WORDS, (rows, LENGTH))
    mask = torch.arange(LENGTH) < torch.randint(2, LENGTH + 1, (rows, 1))
    return ids, mask


def save(model, folder):
    model.save_pretrained(folder)
    for extra in ["README.md", "generation_config.json"]:
        (folder / extra).unlink(missing_ok=True)


def main():
    torch.manual_seed(1)
    base = tiny_llama()
    save(base, HERE / "llama")
    config = peft.LoraConfig(
        r=2, lora_alpha=6, target_modules=["q_proj", "v_proj", "down_proj"], modules_to_save=["lm_head"],
        rank_pattern={"layers.1.self_attn.v_proj": 3}, alpha_pattern={"down_proj": 2}, task_type="CAUSAL_LM")
    model = peft.get_peft_model(base, config)
    save(model, HERE / "start")

    ids, mask = padded_batch(5 * BATCH)
    labels = ids.masked_fill(~mask, -100)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=0.01)
    losses = []
    for step in range(STEPS):
        rows = slice(step % 5 * BATCH, (step % 5 + 1) * BATCH)
        optimizer.zero_grad()
        loss = model(ids[rows], attention_mask=mask[rows], labels=labels[rows]).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    save(model, HERE / "trained")
    logits = model(ids[:2]).logits.detach()
    expected = {"ids": ids, "mask": mask, "labels": labels, "losses": torch.stack(losses), "logits": logits}
    save_file(expected, HERE / "expected.safetensors")


if __name__ == "__main__":
    main()
