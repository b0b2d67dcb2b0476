"""A Llama of SmolLM2-135M's sizes in plain PyTorch, for gpu_step.py: the host may lack transformers."""

import torch
from torch import nn
from torch.nn import functional as F

VOCABULARY, WIDTH, HIDDEN, LAYERS, HEADS, KEY_HEADS, HEAD_WIDTH = 49152, 576, 1536, 30, 9, 3, 64


def linear(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


class LoRA(nn.Module):
    """Rank 8 and alpha 16, in float32 as in PEFT."""

    def __init__(self, base):
        super().__init__()
        self.base, self.a, self.b = base, linear(base.in_features, 8), linear(8, base.out_features)
        nn.init.zeros_(self.b.weight)

    def forward(self, x):
        return (self.base(x) + 2 * self.b(self.a(x.float()))).to(x.dtype)


def rotate(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat((-second, first), -1) * sin


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.q, self.k, self.v = (linear(WIDTH, heads * HEAD_WIDTH) for heads in (HEADS, KEY_HEADS, KEY_HEADS))
        self.out, self.gate, self.up = linear(WIDTH, WIDTH), linear(WIDTH, HIDDEN), linear(WIDTH, HIDDEN)
        self.down = linear(HIDDEN, WIDTH)

    def forward(self, x, cos, sin, cache):
        normed = self.norm1(x)
        q, k, v = (f(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2) for f in (self.q, self.k, self.v))
        q, k = rotate(q, cos, sin), rotate(k, cos, sin)
        if cache is not None:
            cache[0][:, :, -1:], cache[1][:, :, -1:] = k, v
            k, v = cache
        y = F.scaled_dot_product_attention(q, k, v, is_causal=cache is None, enable_gqa=True)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        normed = self.norm2(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(VOCABULARY, WIDTH), nn.RMSNorm(WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        angles = torch.outer(torch.arange(1024.0), 1e4 ** -(torch.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, ids, caches=(None,) * LAYERS, start=0):
        x, places = self.embed(ids), slice(start, start + ids.shape[1])
        for block, cache in zip(self.blocks, caches):
            x = block(x, self.cos[places], self.sin[places], cache)
        return F.linear(self.norm(x), self.embed.weight)


def decode(device):
    """The model, and its forward pass for the token after 512 others."""
    model = Llama().to(device, torch.bfloat16).requires_grad_(False)
    ids = torch.zeros(1, 1, dtype=torch.int64, device=device)
    shape = (1, KEY_HEADS, 513, HEAD_WIDTH)
    caches = [[torch.randn(shape, device=device).bfloat16() for _ in "kv"] for _ in range(LAYERS)]
    return model, lambda: model(ids, caches, 512).max()


def lora(device):
    model = Llama().to(torch.bfloat16).requires_grad_(False)
    for block in model.blocks:
        block.q, block.v = LoRA(block.q), LoRA(block.v)
    ids = torch.randint(0, VOCABULARY, (4, 512), device=device)
    return model.to(device), lambda: F.cross_entropy(model(ids)[:, :-1].flatten(0, 1).float(), ids[:, 1:].flatten())
