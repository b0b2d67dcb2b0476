"""PyTorch's side of gpu_step.lua. The ways are eager, graphs and torch.compile.

Usage: python gpu_step.py WORKLOAD DEVICE SECONDS WAY...
"""

import sys

import torch

import gpu_llama
import timing
import workloads

name, device, budget, ways = sys.argv[1], sys.argv[2], float(sys.argv[3]), sys.argv[4:]
on_gpu = device != "cpu"
# grain's float32 is strict unless told otherwise, but PyTorch's convolutions and LSTM would use TF32.
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True


def gpt2():
    model = workloads.GPT(50304, 1024, 768, 12, 12)
    return model, torch.randint(0, 50304, (8, 1024)), torch.randint(0, 50304, (8 * 1024,))


def supervised(device):
    model, x, y = (part.to(device) for part in (gpt2 if name == "gpt2" else getattr(workloads, name))())

    def forward():
        with torch.autocast(device, torch.bfloat16, enabled=name == "gpt2", cache_enabled=False):
            return torch.nn.functional.cross_entropy(model(x), y)

    return model, forward


def make_step(way):
    torch.manual_seed(1)
    model, forward = {"decode": gpu_llama.decode, "lora": gpu_llama.lora}.get(name, supervised)(device)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = trained and torch.optim.Adam(trained, lr=1e-4, fused=True, capturable=way == "graphs")
    if way == "torch.compile":
        forward = torch.compile(forward, mode="reduce-overhead" if on_gpu else None)

    def train():
        optimizer.zero_grad()
        forward().backward()
        optimizer.step()

    step = train if trained else forward
    return captured(step) if way == "graphs" else step


def captured(step):
    """The whole step as one CUDA graph, after the warm-up on a side stream that capture needs."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        step()
    # The graph does not keep the model, the batch and the optimizer's state alive, but `step` does.
    return lambda kept=step: graph.replay()


def run(steps):
    for _ in range(steps):
        step()
    if on_gpu:
        torch.cuda.synchronize()


for way in ways:
    step = make_step(way)
    run(3)
    print(name, way, end=" ")
    timing.report(run, budget)
    sys.stdout.flush()
