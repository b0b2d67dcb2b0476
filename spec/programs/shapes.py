"""Statements that move elements: views, subscripts, joins, padding, gather and scatter."""

import torch

from program import EXACT, SUMMED, Axis, lua, weight

# Views


def factors(p, count):
    shape = []
    for _ in range(p.randint(0, 3)):
        shape.append(p.choice([size for size in range(1, 18) if count % size == 0]))
        count //= shape[-1]
    shape.append(-1 if p.chance(0.4) else count)
    p.shuffle(shape)
    return shape


@weight(4)
def reshape(p):
    x, name = p.pick(), p.choice("reshape view flatten contiguous".split())
    arguments = {"flatten": sorted(Axis(p.randrange(max(x.rank, 1))) for _ in range(2)), "contiguous": []}
    results = p.call(
        name,
        x,
        *arguments.get(name, [factors(p, x.values.size)]),
        reference=torch.Tensor.reshape if name == "view" else None,
    )
    # Whether this copies depends on how x lies in memory, which each library chooses for its own results.
    if x.memory not in p.given:
        p.read_only.update(y.memory for y in [x, *results])


@weight(5)
def rearrange_axes(p):
    x, name = p.pick(), p.choice("permute transpose movedim squeeze unsqueeze expand t".split())
    order = [Axis(axis) for axis in p.sample(range(x.rank), x.rank)]
    wider = [p.randint(0, 3) if size == 1 else p.choice([size, -1]) for size in x.shape]
    arguments = {
        "permute": [order],
        "transpose": [p.axis(x), p.axis(x)],
        "movedim": [p.axis(x), p.axis(x)],
        "t": [],
        "squeeze": p.choice([[], [p.axis(x)]]),
        "unsqueeze": [p.axis(x, 1)],
        "expand": [[2] * p.chance(0.5) + wider],
    }
    p.call(name, x, *arguments[name])


@weight(4)
def part(p):
    x, name = p.pick(range(1, 5)), p.choice("narrow narrow select diagonal split chunk unbind".split())
    axis = Axis(p.randrange(-x.rank, x.rank))
    size = x.shape[axis]
    first = p.randrange(size + p.chance(0.05) or 1)
    arguments = {
        "narrow": [axis, Axis(first), p.randint(size > first and p.chance(0.95), size - first)],
        "select": [axis, Axis(first - p.choice([0, size]))],
        "diagonal": [p.randint(-1, 2), *map(Axis, p.sample(range(max(x.rank, 2)), 2))],
        "split": [p.choice([size // 2 + 1, [first, size - first]]), axis],
        "chunk": [p.randint(1, 3), axis],
        "unbind": [axis],
    }
    name = "chunk" if name == "unbind" and size > 4 else name
    p.call(name, x, *arguments[name])


def subscript(p, x):
    """A key of positions, ranges and perhaps one tensor: for Lua, and for PyTorch."""
    if p.chance(0.15) and not p.compiled:
        mask = p.shaped(x.shape[: p.randint(1, x.rank)], torch.bool)
        return mask, (mask,)
    ours, theirs, picks = [], [], p.randrange(x.rank) if p.chance(0.25) else None
    for axis, size in enumerate(x.shape[: p.randint((picks or 0) + 1, x.rank)]):
        first, last = sorted(p.randrange(size or 1) for _ in range(2))
        if axis == picks and size:
            entries = [p.shaped([p.randint(0, 4)], torch.int64, 0, size - 1)] * 2
        elif size == 0 or p.chance(0.3):
            entries = [], slice(None)
        elif p.chance(0.4) and picks is None:  # beside a tensor, PyTorch takes a position for another one
            entries = Axis(first - p.choice([0, size])), first
        else:
            step = p.choice([1, 1, 2, 3])
            entries = [Axis(first), Axis(last - p.choice([0, size])), step], slice(first, last + 1, step)
        ours.append(entries[0])
        theirs.append(entries[1])
    return ours, tuple(theirs)


@weight(5)
def index(p):
    x = p.pick(range(1, 5))
    ours, theirs = subscript(p, x)
    p.run("x[key]", f"{x.name}[{lua(ours)}]", lambda a, key: a[key], [x, theirs])


# Copies


@weight(3)
def join(p):
    x, name = p.pick(range(1, 4)), p.choice(["cat", "cat", "stack"])
    axis, parts = Axis(p.randrange(-x.rank, x.rank)), [x]
    for _ in range(p.randint(0, 2)):
        shape = list(x.shape)
        shape[axis] = p.randint(0, 3) if name == "cat" and p.chance(0.5) else shape[axis]
        parts.append(p.shaped(shape, x.dtype if p.chance(0.6) else None))
    p.call(name, parts, axis)


@weight(3)
def rearrange(p):
    x, name = p.pick(range(4)), p.choice("flip roll tile repeat_interleave tril triu diag diag_embed".split())
    axes = p.axes(x)
    name = "tril" if "diag" in name and x.values.size >= 100 else name
    arguments = {
        "flip": [axes],
        "roll": p.choice([[[p.randint(-7, 7) for _ in axes], axes], [p.randint(-7, 7)]]),
        "tile": [[p.choice([1, 1, 2, 2, 0]) for _ in range(p.randint(1, 3))]],
        "repeat_interleave": [p.randint(0, 3), *[p.axis(x)] * p.chance(0.7)],
    }
    p.call(name, x, *arguments.get(name, [p.randint(-2, 2)]))


@weight(2)
def pad(p):
    mode = p.choice("constant reflect replicate circular".split())
    x = p.pick(range(1, 5) if mode == "constant" else range(2, 5))
    axes = p.randint(1, x.rank) if mode == "constant" else max(x.rank - p.randint(1, 2), 1)
    amounts = [p.randint(-2 if p.chance(0.3) else 0, 2) for _ in range(2 * axes)]
    for i in range(axes if mode == "circular" else 0):  # PyTorch would wrap more than cropping leaves
        before, after = amounts[2 * i : 2 * i + 2]
        if min(before, after) < 0 and abs(before) + abs(after) > x.shape[-1 - i]:
            amounts[2 * i : 2 * i + 2] = max(before, 0), max(after, 0)
    p.call("pad", x, amounts, mode, *[p.choice([0, 1, 2.5])] * (mode == "constant"))


def index_for(p, x):
    axis = p.randrange(x.rank)
    shape = [size if p.chance(0.7) else p.randint(min(size, 1), size) for size in x.shape]
    shape[axis] = p.randint(0, 4)
    return Axis(axis), shape


@weight(3)
def gather(p):
    x = p.pick(range(1, 5))
    axis, shape = index_for(p, x)
    name = p.choice(["gather", "index_select"])
    p.call(name, x, axis, p.indices(shape if name == "gather" else [shape[axis]], x.shape[axis]))


@weight(3)
def scatter(p, x=None, suffix=""):
    x, name = x or p.pick(range(1, 5)), p.choice("scatter scatter_add index_add index_fill".split())
    if x.rank == 0:
        return
    axis, shape = index_for(p, x)
    places = shape if "scatter" in name else [shape[axis]]
    index = (
        p.shaped(places, torch.int64, 0, x.shape[axis] - 1) if suffix else p.indices(places, x.shape[axis])
    )
    if name == "index_add":
        shape = [*x.shape[:axis], shape[axis], *x.shape[axis + 1 :]]
    number = name == "index_fill" or (name == "scatter" and p.chance(0.3))
    p.call(
        name + suffix,
        x,
        axis,
        index,
        p.number() if number else p.shaped(shape, x.dtype),
        accuracy=SUMMED if "add" in name else EXACT,
    )


@weight(1)
def counting(p):
    """The shapes of these depend on values, so they cannot be compiled."""
    x, name = p.pick(), p.choice("masked_select nonzero one_hot bincount repeat_interleave".split())
    if p.compiled:
        p.call("one_hot", p.indices(x.shape, 4), 4)
    elif name == "masked_select":
        p.call(name, x, p.broadcasting(x.shape, torch.bool))
    elif name == "repeat_interleave":
        p.call(name, x, p.indices([x.values.size], 3))
    else:
        p.call(name, x if name == "nonzero" else p.indices([p.size()], 6))
