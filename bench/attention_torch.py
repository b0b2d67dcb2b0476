"""PyTorch's side of attention_options.lua, as a contender."""

import torch
from torch.nn import functional as F

import timing

CAPACITY = 4096


def rope(x, positions, frequencies):
    angles = (positions[:, None] * frequencies).repeat(1, 2)
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat((-second, first), -1) * angles.sin()


def load(sizes, words=""):
    batch, heads, key_heads, queries, keys, width = map(int, sizes.split())

    def heads_of(count, length):
        return torch.randn(batch, length, count, width).transpose(1, 2)

    q, k, v = heads_of(heads, queries), heads_of(key_heads, keys), heads_of(key_heads, keys)
    if "cache" in words:
        q = q.half() if "float16" in words else q
        k, v = torch.randn(2, batch, key_heads, CAPACITY, width, dtype=q.dtype)[..., :keys, :]
    positions, frequencies, mask = torch.arange(keys), torch.rand(width // 2), None
    if "padding" in words or "packed" in words:
        mask = positions < torch.linspace(keys / 4, keys, batch).long().view(batch, 1, 1, 1)
    elif "window" in words:
        mask = torch.ones(queries, keys, dtype=bool).tril().triu(-255)
    bias = [torch.randn(1, heads, queries, keys)] if "bias" in words else []
    leaves = [x.requires_grad_() for x in [q, k, v, *bias] if "backward" in words]
    gradient = q.detach().clone()
    options = dict(is_causal="causal" in words, dropout_p=0.1 * ("dropout" in words), enable_gqa=heads != key_heads)

    def run(steps):
        for _ in range(steps):
            if "rope" in words:
                rope(q, positions, frequencies)
                continue
            y = F.scaled_dot_product_attention(q, k, v, torch.where(mask, *bias, -torch.inf) if bias else mask, **options)
            if leaves:
                torch.autograd.grad(y, leaves, gradient)

    return run, "ready"


timing.serve(load)
