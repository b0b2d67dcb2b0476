"""generate.py COUNT SEED [MOST]: prints random programs with PyTorch's results, for replay.lua.

Each is a line that holds a Lua table, and then its `count` float64 numbers, into which the table points.
Those with more than MOST numbers are left out.
One program alone takes gradients after every statement, so that a wrong one shows where it arises.
"""

import sys
import warnings

import numpy
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

# These register their statements, as those that `writes` imports do.
import arranging, formulas, images, layers, matrices, reductions, signals, summaries
from program import ROUNDING, STATEMENTS, SUMMED, Abandoned, Program, doubles, largest, lua
from writes import write


def weights(y):
    """The gradient that replay.lua also feeds back."""
    return torch.from_numpy(((numpy.arange(y.numel()) * 7 % 11 - 4) / 4).reshape(y.shape)).to(y.dtype)


def gradients(p, how):
    """Differentiates every live variable for every leaf. `how` is "retain", "create" or "backward"."""
    outputs = [
        x for x in p.live() if x.dtype.is_floating_point and x.tensor.requires_grad and x not in p.leaves
    ]
    between = []
    if not outputs:
        return []

    def reference(ys, leaves):
        found = torch.autograd.grad(
            ys,
            leaves + ys,
            [weights(y) for y in ys],
            retain_graph=True,
            create_graph=how == "create",
            allow_unused=True,
        )
        between[:] = found[len(leaves) :]
        return [torch.zeros_like(x) if g is None else g.clone() for x, g in zip(leaves, found)]

    # Gradients round as the coarsest dtype on their way does, in proportion to the largest on their way.
    coarsest = max(ROUNDING.get(x.dtype, 0) for x in p.variables if x.tensor.requires_grad)

    def scale():
        most = largest(numpy.concatenate([doubles(g) for g in between]))
        if most > torch.finfo(torch.float16).max and any(y.dtype == torch.float16 for y in outputs):
            p.notes["overflows"] = True
        return most

    code = f"gradients({lua(outputs)}, {lua(p.leaves)}, {lua(how)})"
    return p.run(
        "gradients", code, reference, [outputs, p.leaves], SUMMED, rounding=4 * coarsest, scale=scale
    )


def keep_saved_values(p):
    """PyTorch saves copies, so it has the right gradient even where it would raise for a changed value."""

    def unpack(saved):
        copy, original, version = saved
        if original._version != version:
            p.notes["changed"] = True
        return copy

    return torch.autograd.graph.saved_tensors_hooks(
        lambda x: (x.detach().clone(), x.detach(), x._version), unpack
    )


def make(seed, thorough):
    p = Program(seed)
    length, writes = p.randint(5, 25), p.choice([0, 0.1, 0.3])
    second = p.randrange(length) if p.twice else None
    try:
        # PyTorch's fused attention has no second derivative.
        with keep_saved_values(p), sdpa_kernel(SDPBackend.MATH):
            for i in range(length):
                (write if p.chance(writes) else p.choice(STATEMENTS))(p)
                if i == second:
                    gradients(p, "create")
                elif thorough:
                    for x in gradients(p, "retain"):
                        x.stale = True
            gradients(p, "backward")
    except Abandoned:
        pass
    return p


def emit(p):
    head = {"seed": p.name, "compiled": p.compiled, "count": p.count, "steps": p.steps}
    numbers = numpy.concatenate([[], *p.numbers])
    numbers[numpy.isnan(numbers)] = numpy.nan  # LuaJIT keeps its other types in the bits of NaNs
    sys.stdout.buffer.write(lua(head).encode() + b"\n" + numbers.tobytes())


warnings.simplefilter("ignore")
numpy.seterr(all="ignore")
torch.set_num_threads(1)
if __name__ == "__main__":
    count, first, most = map(int, [*sys.argv, sys.maxsize][1:4])
    for program in (make(seed, count == 1) for seed in range(first, first + count)):
        if program.count <= most:
            emit(program)
