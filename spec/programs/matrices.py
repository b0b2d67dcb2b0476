"""Statements for composite products, matrix functions, norms and further factorisations."""

import math

import torch

from program import SUMMED, Axis, lua, weight


@weight(2)
def composite_product(p):
    x, m, k, n = p.finite(wide=True), p.size(5), p.size(9), p.size(5)
    shapes = {
        "addmm": [[n], [m, k], [k, n]],
        "baddbmm": [[m, 1], [2, m, k], [2, k, n]],
        "tensordot": [[m, 2, k], [2, k, n]],
        "inner": [[m, k], [2, n, k]],
        "bilinear": [[2, m], [2, k], [n, m, k], [n]],
        "kron": [[m, 2], [n]],
        "trace": [[m, k]],
        "linalg.cross": [[m, 3], [1, 3]],
        "linalg.vecdot": [[m, k], [k]],
        "linalg.multi_dot": [[m], [m, k], [k, n], [n, 2]],
    }
    name = p.choice(sorted(shapes))
    operands = [p.like(x, shape) for shape in shapes[name]]
    references = {"kron": lambda a, b: a.contiguous().kron(b)}  # PyTorch's refuses some layouts
    p.call(
        name, *([operands] if "multi" in name else operands), accuracy=SUMMED, reference=references.get(name)
    )


def copy_of_norm(p, name, *arguments):
    """The replay rounds a result as PyTorch did, and a maximum finds its elements by the value it saved."""
    code = f"grain.linalg.{name}({lua(arguments)[1:-1]}):clone()"
    p.run(name, code, getattr(torch.linalg, name), arguments, SUMMED)


@weight(1)
def norm(p):
    x, name = p.finite([2, 3], wide=True), p.choice("norm vector_norm matrix_norm".split())
    axes = [Axis(axis) for axis in p.sample(range(x.rank), 1 + (name != "vector_norm"))]
    order = p.choice([1, -1, math.inf, -math.inf, 3 if name == "vector_norm" else "fro"])
    copy_of_norm(p, name, p.new(x.shape, x.dtype, -2, 2), order, axes, p.chance(0.3))


def well_conditioned(p):
    """Its diagonal is heavy and rises, so its eigenvalues and singular values lie apart. Its rows may be
    reversed, so that pivoting has work to do."""
    size = p.randint(1, 5)
    x = p.like(p.finite(wide=True), [*[2] * p.chance(0.3), size, size], -0.5, 0.5)
    diagonal = p.call("diag", p.call("arange", 4, 4 + 4 * size, 4)[0])[0]
    return p.call("add", x, diagonal, accuracy=SUMMED)[0]


@weight(2)
def factorisation(p):
    name = p.choice("lu lu_solve eigvalsh eigvals eig svdvals cond matrix_rank matrix_norm logdet".split())
    a = well_conditioned(p)
    if name == "logdet":
        p.call(name, a, accuracy=SUMMED)
    elif name in ("eig", "eigvals"):  # the values come in no order
        code = f"(grain.linalg.{name}({lua(a)}):real():sort())"
        p.run(name, code, lambda a: torch.linalg.eigvals(a).real.sort().values, [a], SUMMED)
    elif name == "matrix_norm":
        copy_of_norm(p, name, a, p.choice(["nuc", 2, -2]))
    elif name == "lu_solve":
        factors = p.call("linalg.lu_factor", p.call("flip", a, [Axis(-2)])[0], accuracy=SUMMED)
        p.call("linalg.lu_solve", *factors, p.like(a, [a.shape[-1], 2]), accuracy=SUMMED)
    else:
        a = p.call("flip", a, [Axis(-2)])[0] if name == "lu" else a
        order = p.choice([None, "fro", "nuc", 1, -2, math.inf])
        p.call("linalg." + name, a, *[order] * (name == "cond"), accuracy=SUMMED)


@weight(2)
def matrix_function(p):
    name, a = p.choice("matrix_power matrix_exp solve_triangular cholesky_solve".split()), well_conditioned(p)
    b = p.like(a, [a.shape[-1], 3])
    if name == "matrix_power":
        p.call("linalg." + name, a, p.randint(-2, 2), accuracy=SUMMED)
    elif name == "matrix_exp":
        p.call("linalg." + name, p.like(a, None, -1, 1), accuracy=SUMMED)
    elif name == "solve_triangular":
        p.call("linalg." + name, a, b, upper=p.chance(0.5), unitriangular=p.chance(0.3), accuracy=SUMMED)
    else:
        p.call(name, b, a, accuracy=SUMMED, reference=lambda b, a: b.cholesky_solve(a.tril()))
