"""PyTorch's side of ops.lua, as a contender. ops_cases.lua describes the fields of a load."""

import torch
from torch.nn import functional as F

import timing

torch.set_flush_denormal(True)


def make_input(text):
    sizes, *kinds = text.split()
    shape = [int(size) for size in sizes.split("x")]
    x = torch.randn(shape)
    for kind in kinds:
        if kind.startswith("<"):
            x = torch.randint(0, int(kind[1:]), shape)
        elif kind == "mask":
            x = x > 0
        elif kind == "uniform":
            x = torch.rand(shape)
        elif kind == "last":
            x = x.movedim(1, -1).contiguous().movedim(-1, 1)
        else:
            x = x.to(getattr(torch, kind))
    return x


def load(expression, passes, inputs):
    tensors = [make_input(text) for text in inputs.split(",") if text != "none"]
    op = eval(f"lambda {', '.join('xyzw'[: len(tensors)])}: {expression}", {"torch": torch, "F": F})
    leaves = [x.requires_grad_() for x in tensors if passes == "both" and x.is_floating_point()]
    result = op(*tensors)
    gradient = torch.ones_like(result)

    def run(steps):
        for _ in range(steps):
            if leaves:
                torch.autograd.grad(op(*tensors), leaves, gradient)
            else:
                op(*tensors)

    return run, "x".join(map(str, result.shape))


timing.serve(load)
