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
MATRIX_SHAPES = (3, 5), (6, 2), (4, 2, 3), (5,), ()


class Lion(torch.optim.Optimizer):
    """PyTorch has none. This is algorithm 2 of Chen et al., 2023."""

    def __init__(self, params, lr=1e-4, betas=(0.9, 0.99), weight_decay=0):
        super().__init__(params, dict(lr=lr, betas=betas, weight_decay=weight_decay))

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in (p for p in group["params"] if p.grad is not None):
                m, (beta1, beta2) = self.state[p].get("m", 0), group["betas"]
                p -= group["lr"] * ((beta1 * m + (1 - beta1) * p.grad).sign() + group["weight_decay"] * p)
                self.state[p]["m"] = beta2 * m + (1 - beta2) * p.grad


class Muon:
    """PyTorch's Muon on each matrix, as outputs x inputs, and its AdamW on the rest. It keeps float64,
    where it would round to bfloat16."""

    def __init__(self, x, **options):
        torch.Tensor.bfloat16 = torch.Tensor.clone
        self.as_matrix = lambda t: t.T if t.ndim == 2 else t.flatten(1)
        self.pairs = [(p, self.as_matrix(p.detach())) for p in x if p.ndim > 1]
        self.muon = torch.optim.Muon([matrix for _, matrix in self.pairs], **options)
        used = self.muon.defaults
        rate = used["lr"] * (1 if used["adjust_lr_fn"] == "match_rms_adamw" else 0.1)
        self.adamw = torch.optim.AdamW([p for p in x if p.ndim < 2], rate, (0.9, 0.95), 1e-8, used["weight_decay"])

    def step(self):
        for p, matrix in self.pairs:
            matrix.grad = self.as_matrix(p.grad)
        self.muon.step()
        self.adamw.step()


NAMES = {**vars(torch.optim), **vars(torch.optim.lr_scheduler), "Lion": Lion, "Muon": Muon,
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


def matrices(expression, _):
    """Each row is all the parameters' elements. Element i of one has the gradient sin(step i^2)."""
    counts = [torch.arange(1.0, torch.Size(shape).numel() + 1).reshape(shape) for shape in MATRIX_SHAPES]
    x = [i.cos().requires_grad_() for i in counts]
    optimizer = eval(expression, {**NAMES, "x": x})
    for step in range(1, 11):
        for p, i in zip(x, counts):
            p.grad = (step * i * i).sin()
        optimizer.step()
        yield torch.cat([p.flatten() for p in x]).tolist()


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
