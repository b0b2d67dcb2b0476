"""PyTorch's side of per_sample.lua, as a contender."""

from torch.func import functional_call, grad, vmap
from torch.nn import functional as F

import timing
import workloads


def load(name):
    model, inputs, labels = getattr(workloads, name)()
    weights = {name: weight.detach() for name, weight in model.named_parameters()}

    def loss(weights, x, label):
        return F.cross_entropy(functional_call(model, weights, (x.unsqueeze(0),)), label.unsqueeze(0))

    gradients = vmap(grad(loss), in_dims=(None, 0, 0))

    def run(steps):
        for _ in range(steps):
            gradients(weights, inputs, labels)

    return run, "ready"


timing.serve(load)
