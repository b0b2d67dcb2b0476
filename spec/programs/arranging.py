"""Statements that stack, search, or index with several tensors."""

import torch

from program import EXACT, SUMMED, Axis, lua, weight
from shapes import index_for


def unshared(p, x, results):
    """Each library chooses for itself whether these share memory."""
    p.read_only.update(y.memory for y in [x, *results])


@weight(2)
def stacking(p):
    name = p.choice(
        "hstack vstack dstack column_stack block_diag meshgrid cartesian_prod broadcast_tensors".split()
    )
    x = p.finite([1] if name in ("meshgrid", "cartesian_prod") else range(3))
    shape = [p.size(5)] if name in ("meshgrid", "cartesian_prod", "block_diag") else x.shape
    other = p.broadcasting(shape, x.dtype) if name == "broadcast_tensors" else p.like(x, shape)
    options = {"indexing": p.choice(["ij", "xy"])} if name == "meshgrid" else {}
    function = getattr(torch, name)
    reference = function if "stack" in name else lambda parts, **rest: function(*parts, **rest)
    unshared(p, x, [other, *p.call(name, [x, other], reference=reference, **options)])


@weight(2)
def reshaping(p):
    x, name = p.finite(range(2, 5)), p.choice(
        "atleast_1d atleast_2d rot90 unflatten unfold_axis fill_diagonal".split()
    )
    axis = Axis(p.randrange(-x.rank, x.rank))
    arguments = {
        "rot90": [p.randint(-5, 5), [Axis(axis) for axis in p.sample(range(x.rank), 2)]],
        "unflatten": [axis, p.choice([[-1, 1], [1, x.shape[axis]]])],
        "unfold_axis": [axis, p.randint(1, min(x.shape[axis], 4)), p.randint(1, 3)],
        "fill_diagonal": [2],
    }
    references = {
        "unfold_axis": lambda a, *rest: a.unfold(*rest).clone(),
        "fill_diagonal": lambda a, value: a.clone().fill_diagonal_(value),
    }
    x = p.like(x, x.shape[:2]) if name == "fill_diagonal" else x
    unshared(p, x, p.call(name, x, *arguments.get(name, []), reference=references.get(name)))


@weight(3)
def several_indices(p):
    x, count, key = p.finite(range(2, 5)), p.randint(1, 3), []
    chosen = p.sample(range(x.rank), p.randint(2, x.rank))
    for axis, size in enumerate(x.shape):
        shape = p.choice([[count], [count], [2, 1], []])
        key.append(p.shaped(shape, torch.int64, 0, size - 1) if axis in chosen else [])
    if p.chance(0.3) and x.rank > 2 and not p.compiled:
        key[:2] = [p.shaped(x.shape[:2], torch.bool)]
        key[1:] = [entry and p.shaped([1], torch.int64, 0, 0) for entry in key[1:]]
    theirs = tuple(entry or slice(None) for entry in key)
    if p.chance(0.6):
        p.run("x[key]", f"{x.name}[{lua(key)}]", lambda a, key: a[key].clone(), [x, theirs])
    elif p.chance(0.5):
        y = p.call("clone", x)[0]
        p.run(
            "x[key] = value",
            f"{y.name}[{lua(key)}] = 2",
            torch.Tensor.__setitem__,
            [y, theirs, 2],
            written=[y],
        )
    else:
        indices = [p.indices([count], size) for size in x.shape[:2]]
        p.call("index_put", x, indices, p.like(x, [count, *x.shape[2:]]), True, accuracy=SUMMED)


@weight(3)
def picking(p):
    x, name = p.finite(range(1, 4)), p.choice(
        "take take_along_dim masked_scatter scatter_reduce scatter_reduce".split()
    )
    axis, shape = index_for(p, x)
    if name == "take":
        p.call(name, x, p.indices(shape, x.values.size))
    elif name == "take_along_dim":
        shape = [size if i == axis else p.choice([1, x.shape[i]]) for i, size in enumerate(shape)]
        p.call(name, x, p.shaped(shape, torch.int64, 0, x.shape[axis] - 1), axis)
    elif name == "masked_scatter":
        p.call(name, x, p.broadcasting(x.shape, torch.bool), p.like(x, [x.values.size]))
    else:
        reduce = p.choice("sum prod mean amax amin".split())
        # PyTorch has no second derivative of a product with zeros, and lets an x that takes no part tie.
        low, own = (0.5 if reduce == "prod" else -2), p.chance(0.5) or reduce in ("amax", "amin")
        index, source = p.indices(shape, x.shape[axis]), p.like(x, shape, low)
        p.call(name, p.like(x, None, low), axis, index, source, reduce, include_self=own, accuracy=SUMMED)


@weight(2)
def searching(p):
    x, name = p.finite(range(1, 4)), p.choice("searchsorted bucketize isin unique unique_consecutive".split())
    if name == "isin":
        p.call(name, x, p.like(x, [p.size(9)]), invert=p.chance(0.3))
    elif "unique" not in name:
        ordered = p.like(x, [*x.shape[:-1] * (name == "searchsorted" and p.chance(0.5)), p.size(17)])
        ordered = p.call("sort", ordered, stable=True)[0]
        p.call(name, *([ordered, x] if name == "searchsorted" else [x, ordered]), right=p.chance(0.5))
    elif not p.compiled:
        axis = {"axis": Axis(p.randrange(x.rank))} if p.chance(0.5) else {}
        p.call(name, p.indices(x.shape, 2), return_inverse=p.chance(0.5), return_counts=p.chance(0.5), **axis)


@weight(1)
def making(p):
    name = p.choice("tril_indices triu_indices logspace empty_like".split())
    if name == "empty_like":
        p.call(name, p.pick(), reference=torch.zeros_like)
    elif name == "logspace":
        p.call(name, p.randint(-2, 1), 2, p.randint(0, 5), 2, accuracy=SUMMED)
    else:
        p.call(name, p.randint(0, 5), p.randint(0, 5), p.randint(-6, 6), accuracy=EXACT)
