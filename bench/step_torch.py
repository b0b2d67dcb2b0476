"""A workload's step in PyTorch, as a contender. A load's fields are WORKLOAD eager|compiled."""

import os

import timing

os.environ["TORCHINDUCTOR_CACHE_DIR"] = timing.CACHE
os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # a pool's processes would run in others' turns

import torch

import workloads


def load(name, way):
    torch.set_flush_denormal(True)
    torch.manual_seed(1)
    model, x, y = getattr(workloads, name)()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, fused=True)

    def loss(x, y):
        return torch.nn.functional.cross_entropy(model(x), y)

    forward = torch.compile(loss) if way == "compiled" else loss

    def run(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            forward(x, y).backward()
            optimizer.step()

    run(2)
    return run, sum(p.numel() for p in model.parameters())


timing.serve(load)
