"""Has PyTorch take ten steps of each case that cases.lua prints, into expected.h5."""

import re
import sys
import warnings

import h5py
import torch

torch.set_default_dtype(torch.float64)
START = torch.tensor([-1.25, 1.0, 0.5, -0.75, 0.25])
GRADIENTS = ((torch.arange(50) * 37 % 101 - 40) / 32).reshape(10, 5)
MEASURES = torch.tensor([1, 0.9, 0.9, 0.95, 0.89999, 1.4, 0.5, 0.6, 1.5, 0.7])
NAMES = {**vars(torch.optim), **vars(torch.optim.lr_scheduler),
         "grouped": lambda x, groups: [{"params": [p], **own} for p, own in zip(x, groups)]}


def parameters():
    return [part.clone().requires_grad_() for part in START.split(3)]


def optimizers(expression, _):
    """The second parameter has no gradient at steps 1, 5 and 9."""
    x = parameters()
    optimizer = eval(expression, {**NAMES, "x": x})
    for step, gradient in enumerate(GRADIENTS):
        x[0].grad, x[1].grad = gradient[:3].clone(), gradient[3:].clone() if step % 4 else None
        optimizer.step()
        yield torch.cat(x).tolist()


def minimizers(expression, _):
    """Each row is the parameters, the loss that step returned, and the calls of the closure so far."""
    x, calls = parameters(), []
    optimizer = eval(expression, {**NAMES, "x": x})

    def closure():
        optimizer.zero_grad()
        v = torch.cat(x)
        calls.append((100 * (v[1:] - v[:-1] ** 2) ** 2 + (1 - v[:-1]) ** 2).sum())
        calls[-1].backward()
        return calls[-1]

    for _ in range(10):
        loss = optimizer.step(closure).item()
        yield [*torch.cat(x).tolist(), loss, len(calls)]


def schedules(expression, over):
    """Each row is the two rates and the first momentum; the first row is before any step."""
    groups = NAMES["grouped"](parameters(), [{}, {"lr": 0.4}])
    optimizer = NAMES[over](groups, lr=0.1, **({"momentum": 0.5} if over == "SGD" else {}))
    schedule, first = eval(expression, {**NAMES, "x": optimizer}), optimizer.param_groups[0]
    for measure in None, *MEASURES.tolist():
        if measure:
            schedule.step(*[measure] * ("Plateau" in expression))
        yield [group["lr"] for group in optimizer.param_groups] + [first.get("momentum") or first["betas"][0]]


warnings.simplefilter("ignore")
with h5py.File("spec/optim/expected.h5", "w") as file:
    results = {"start": START.tolist(), "gradients": GRADIENTS.tolist(), "measures": MEASURES.tolist()}
    for line in sys.stdin:
        kind, over, expression = line.strip().split("\t")
        results[re.sub(r"[^\w=,]", "_", expression)] = list(globals()[kind](expression, over))
    for name, data in results.items():
        file.create_dataset(name, data=data, dtype="float64", track_times=False)
