"""Statements that combine elements: reductions, scans, sorting, products and linear algebra."""

import math

import torch

from program import POINTWISE, SUMMED, Axis, lua, weight

# Reductions


def over_axes(p, x):
    return {"axis": p.axes(x), "keepdim": p.chance(0.3)} if p.chance(0.75) else {}


def along_axis(p, x):
    return {"axis": p.axis(x), "keepdim": p.chance(0.3)} if p.chance(0.75) else {}


@weight(6)
def reduction(p):
    name = p.choice("sum sum mean var std norm logsumexp any all".split())
    x = p.pick(floating=0.5 if name in ("sum", "any", "all") else 0.98)
    options = over_axes(p, x)
    if name == "logsumexp" and not options:
        options["axis"] = p.axes(x)
    if name in ("var", "std") and p.chance(0.5):
        options["correction"] = 0
    if name == "norm":
        options["p"] = p.choice([2, 2, 1, 0, 3, 0.5, -1, math.inf, -math.inf])
    references = {
        "norm": lambda a, p, **rest: torch.linalg.vector_norm(a, p, **rest),
        "any": lambda a, **rest: a.any(**rest).bool(),
        "all": lambda a, **rest: a.all(**rest).bool(),
    }
    p.call(name, x, accuracy=SUMMED, reference=references.get(name), **options)


@weight(1)
def product(p):
    x = p.pick()
    p.call("prod", x, accuracy=SUMMED, **along_axis(p, x))


@weight(3)
def extreme(p):
    name, x = p.choice("max min argmax argmin median".split()), p.pick()
    options = (over_axes if name in ("max", "min") else along_axis)(p, x)

    def reference(a, dim=None, keepdim=False):
        a = a.contiguous()  # PyTorch's median of an expanded tensor can be wrong
        if isinstance(dim, list) and len(dim) > 1:
            return getattr(a, "a" + name)(dim, keepdim)
        if dim is None or name.startswith("arg"):
            return getattr(a, name)(*[] if dim is None else [dim, keepdim])
        return getattr(a, name)(dim[0] if isinstance(dim, list) else dim, keepdim).values

    p.call(name, x, reference=reference, **options)


@weight(2)
def scan(p):
    x = p.pick()
    p.call(p.choice(["cumsum", "cumprod"]), x, p.axis(x), accuracy=SUMMED)


def stable_topk(a, k, dim, largest):
    """PyTorch's own leaves the order of equals open."""
    return [part.narrow(dim, 0, k).clone() for part in a.sort(dim=dim, descending=largest, stable=True)]


@weight(2)
def sort(p):
    x = p.pick()
    axis, descending = p.axis(x), p.chance(0.5)
    if p.chance(0.6) or x.rank == 0:
        p.call(p.choice(["sort", "argsort"]), x, axis=axis, descending=descending, stable=True)
    else:
        p.call("topk", x, p.randint(0, x.shape[axis % x.rank]), axis, descending, reference=stable_topk)


# Products


@weight(5)
def matmul(p):
    a = p.pick(range(1, 5), 0.9)
    inner, columns = a.shape[-1], p.size(40)
    dtype = a.dtype if p.chance(0.97) or not a.values.size else None  # PyTorch mixes only empty ones
    shape = p.choice(
        [[inner], [inner, columns], [inner, columns], [*a.shape[:-2], inner, columns], [2, 1, inner, 3]]
    )
    special = {(1, 1): "dot", (2, 1): "mv", (2, 2): "mm", (3, 3): "bmm"}.get((a.rank, len(shape)))
    p.call(special if special and p.chance(0.5) else "matmul", a, p.shaped(shape, dtype), accuracy=SUMMED)


@weight(1)
def outer(p):
    p.call("outer", p.pick([1]), p.shaped([p.size(9)]), accuracy=POINTWISE)


@weight(1)
def einsum(p):
    a = p.pick(range(1, 4), 1)
    sizes = {**dict(zip("ijk", a.shape)), "l": p.size(9)}
    second = p.sample(sorted(sizes), p.randint(1, 2))
    letters = sorted({*"ijk"[: a.rank], *second})
    equation = (
        f"{'ijk'[: a.rank]},{''.join(second)}->{''.join(p.sample(letters, p.randint(0, len(letters))))}"
    )
    p.call("einsum", equation, a, p.shaped([sizes[letter] for letter in second], a.dtype), accuracy=SUMMED)


@weight(2)
def linear_algebra(p):
    """The matrices are symmetric with a heavy diagonal, so that they are well conditioned."""
    size, dtype = p.randint(1, 5), p.choice([torch.float32, torch.float64])
    x = p.shaped([*[2] * p.chance(0.3), size, size], dtype, -1, 1)
    identity = p.call("eye", size, reference=torch.eye)[0]
    a = p.call("add", x, p.call("transpose", x, Axis(-1), Axis(-2))[0], accuracy=POINTWISE)[0]
    a = p.call("add", a, identity, alpha=4 * size, accuracy=SUMMED)[0]
    name = p.choice("solve inv det slogdet cholesky pinv".split())
    rest = [p.shaped([*a.shape[:-1], 7], dtype, -2, 2)] if name == "solve" else []
    p.run(
        name, f"grain.linalg.{name}({lua([a, *rest])[1:-1]})", getattr(torch.linalg, name), [a, *rest], SUMMED
    )
