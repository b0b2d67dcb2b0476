"""Statements that write into a variable."""

import torch

from elementwise import arithmetic, clamp, comparison, lerp, masked_fill, unary
from program import POINTWISE, Axis, lua
from shapes import scatter, subscript


def overlaps_itself(x):
    return any(stride == 0 and size > 1 for size, stride in zip(x.shape, x.tensor.stride()))


def fill(p, x, suffix):
    name = p.choice(["copy_", "copy_", "fill_", "zero_", "tril_", "triu_"])
    if name == "copy_":
        p.call(name, x, p.broadcasting(x.shape, p.dtype(0.7 if x.dtype.is_floating_point else 0)))
    else:
        p.call(name, x, *[p.number() if name == "fill_" else p.randint(-1, 1)] * (name != "zero_"))


def overlapping(p, x, suffix):
    """The source is another view of the target's memory."""
    axis = p.randrange(x.rank) if x.rank else None
    if axis is None or x.shape[axis] < 2 or x.tensor.requires_grad:
        source = x
    else:
        count = p.randint(1, x.shape[axis] - 1)
        starts = [Axis(p.randint(0, x.shape[axis] - count)) for _ in range(2)]
        x, source = [p.call("narrow", x, Axis(axis), start, count)[0] for start in starts]
    if x.rank > 1 and x.shape[-1] == x.shape[-2]:
        source = p.call("transpose", source, Axis(-1), Axis(-2))[0]
    p.call(p.choice(["copy_", "add_", "mul_"]), x, source, accuracy=POINTWISE)


def assign(p, x, suffix):
    if x.rank == 0:
        return
    ours, theirs = subscript(p, x)
    shape = list(x.tensor.detach()[tuple(getattr(entry, "tensor", entry) for entry in theirs)].shape)
    value = p.number() if p.chance(0.4) else p.broadcasting(shape, x.dtype)
    p.run(
        "x[key] = value",
        f"{x.name}[{lua(ours)}] = {lua(value)}",
        torch.Tensor.__setitem__,
        [x, theirs, value],
        written=[x],
    )


WRITES = [unary, *[arithmetic] * 3, comparison, lerp, clamp, masked_fill, scatter]
WRITES += [fill, fill, overlapping, *[assign] * 3]


def write(p):
    """Mostly avoids what one library or both must refuse, but not always."""

    def suits(x):
        barred = x.tensor.requires_grad and (x in p.leaves or x.tensor._is_view())
        return x.memory not in p.read_only and not overlaps_itself(x) and (careless or not barred)

    careless = p.chance(0.03)
    x = p.find(suits) or p.new(p.shape(p.randint(0, 3)), grad=False)
    # A compiled function refuses to write a gradient's path into its arguments, as through a detached leaf.
    outlives = p.compiled and any(x.memory == leaf.memory for leaf in p.leaves)
    p.constants = outlives or (x.tensor._is_view() and not careless)
    p.choice(WRITES)(p, x, "_")
    p.constants = False
    for other in p.variables:  # grain refuses a view once its base has a new gradient
        if other is not x and other.memory == x.memory and x.tensor.requires_grad:
            other.stale = not p.chance(0.02)
