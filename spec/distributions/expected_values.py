"""Writes expected.json: what torch.distributions gives for each line of cases.txt."""

import json
import warnings

import torch

DRAWS = 200_000
torch.set_default_dtype(torch.float64)
torch.manual_seed(1)
warnings.simplefilter("ignore")
leaves = []


def leaf(values):
    leaves.append(torch.tensor(values, dtype=torch.float64, requires_grad=True))
    return leaves[-1]


def symmetric(*values):
    matrix = leaf(values).view(2, 2)
    return (matrix + matrix.T) / 2


def with_names(family):
    def new(*arguments):
        named = arguments[-1] if arguments and isinstance(arguments[-1], dict) else {}
        return family(*arguments[:len(arguments) - len(named)], **named)
    return new


NAMES = {name: with_names(value) for name, value in vars(torch.distributions).items() if isinstance(value, type)}
NAMES.update(T=lambda *values: leaf(values), M=lambda *values: leaf(values).view(2, 2), S=symmetric, N=leaf,
             C=lambda *values: torch.tensor(values, dtype=torch.float64), L=lambda *items: list(items),
             K=lambda name, value: {name: value})


def gradients(y):
    found = torch.autograd.grad(y.sum(), leaves, retain_graph=True, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in found])


def results(d, other):
    if not torch.is_tensor(other):
        divergence = torch.distributions.kl_divergence(d, other)
        return {"kl": divergence, "gradients": gradients(divergence)}
    log_prob = d.log_prob(other)
    found = {"log_prob": log_prob, "gradients": gradients(log_prob)}
    optional = {"mean": lambda: d.mean, "variance": lambda: d.variance, "mode": lambda: d.mode,
                "entropy": d.entropy, "cdf": lambda: d.cdf(other), "icdf": lambda: d.icdf(torch.tensor(0.3))}
    for name, compute in optional.items():
        try:
            found[name] = compute()
        except NotImplementedError:
            pass
    draws = d.rsample([DRAWS, 1]) if d.has_rsample else d.sample([DRAWS, 1])
    found["share_below"] = (draws <= other).double().mean(0).flatten()
    if d.has_rsample:
        found["draw_gradients"] = gradients((draws - other).tanh().mean(0))
    return found


def numbers(tensor):
    """As strings, since JSON has no infinity or NaN."""
    return " ".join(f"{number:.13g}" for number in tensor.flatten().tolist())


with open("spec/distributions/cases.txt") as lines, open("spec/distributions/expected.json", "w") as file:
    expected = {}
    for line in (line.strip() for line in lines if not line.startswith("#")):
        leaves.clear()
        found = results(*[eval(part, NAMES) for part in line.split(" | ")])
        expected[line] = {name: numbers(value) for name, value in found.items()}
    json.dump(expected, file, indent=1)
    file.write("\n")
