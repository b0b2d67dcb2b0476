"""Statements for composite reductions, order statistics, distances and likelihoods."""

import math

import torch

from program import SUMMED, Axis, weight


def real_axis(p, x):
    return Axis(p.randrange(-x.rank, x.rank))


@weight(3)
def summary(p):
    name = p.choice("amax amin aminmax var_mean std_mean nansum nanmean count_nonzero".split())
    x = p.pick(range(1, 5), 1) if name.startswith("nan") else p.finite(range(1, 5))
    options = {} if name == "count_nonzero" else {"keepdim": p.chance(0.3)}
    references = {"aminmax": lambda a, **rest: (a.amin(**rest), a.amax(**rest))}
    p.call(name, x, axis=p.axes(x), accuracy=SUMMED, reference=references.get(name), **options)


@weight(2)
def along_axis(p):
    x, name = p.finite(range(1, 5)), p.choice("cummax cummin logcumsumexp diff trapezoid".split())
    axis = real_axis(p, x)
    if name == "trapezoid":
        x = p.like(x, [max(size, 2) for size in x.shape])
    others = {"diff": [p.randint(1, 3)], "trapezoid": [p.like(x, [x.shape[axis]])] * p.chance(0.5)}
    p.call(name, x, *others.get(name, []), axis=axis, accuracy=SUMMED)


def stable_kthvalue(a, k, dim, keepdim):
    """PyTorch's own leaves the index of a tie open."""
    parts = [part.narrow(dim, k - 1, 1).clone() for part in a.sort(dim=dim, stable=True)]
    return [part if keepdim else part.squeeze(dim) for part in parts]


def last_mode(a, dim, keepdim):
    """So does its mode."""
    is_mode = a == a.mode(dim, True).values
    last = is_mode.cumsum(dim).argmax(dim, True)
    return [part if keepdim else part.squeeze(dim) for part in (a.gather(dim, last), last)]


def stable_quantile(a, q, dim, keepdim, interpolation):
    """PyTorch's own gives the gradient of a tie to any of the elements, so it finds only the ranks here."""
    ranks = torch.arange(a.shape[dim], dtype=a.dtype).quantile(q, interpolation=interpolation)
    ordered = a.sort(dim=dim, stable=True).values.movedim(dim, 0)
    weights = (ranks - ranks.detach().floor()).view([*ranks.shape, *[1] * (a.dim() - 1)])
    y = ordered[ranks.floor().long()].lerp(ordered[ranks.ceil().long()], weights)
    return y.unsqueeze(dim % a.dim() + ranks.dim()) if keepdim else y


@weight(2)
def order_statistic(p):
    name = p.choice(["quantile", "quantile", "kthvalue", "mode"])
    x = p.finite(range(1, 4), wide=name == "quantile")
    axis, keepdim = real_axis(p, x), p.chance(0.3)
    if name == "quantile":
        q = p.choice([p.randint(0, 8) / 8, p.like(x, [2], 0, 1)])
        how = p.choice("linear lower higher midpoint nearest".split())
        p.call(name, x, q, axis, keepdim, interpolation=how, accuracy=SUMMED, reference=stable_quantile)
    elif name == "kthvalue":
        p.call(name, x, p.randint(1, x.shape[axis]), axis, keepdim, reference=stable_kthvalue)
    else:
        p.call(name, x, axis, keepdim, reference=last_mode)


@weight(1)
def covariance(p):
    x = p.new([p.randint(1, 4), p.randint(9, 17)], p.finite(wide=True).dtype, -2, 2)  # no row is constant
    p.call(p.choice(["cov", "corrcoef"]), x, accuracy=SUMMED)


def all_distances(a, b, p):
    """PyTorch's cdist has no second derivative, and cancels in float32."""
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)


def later_distances(a, p):
    first, second = torch.triu_indices(len(a), len(a), 1)
    return torch.linalg.vector_norm(a[first] - a[second], p, -1)


@weight(2)
def distance(p):
    name = p.choice("dist pairwise_distance cdist cdist pdist".split())
    x, order = p.finite([2] if name == "pdist" else [2, 3], wide=True), p.choice([2, 2, 1, 3, math.inf])
    if name == "pdist":
        p.call(
            name,
            p.like(x, [min(x.shape[0], 33), x.shape[1]]),
            order,
            accuracy=SUMMED,
            reference=later_distances,
        )
    elif name == "cdist":
        p.call(name, x, p.like(x, [p.size(33), x.shape[-1]]), order, accuracy=SUMMED, reference=all_distances)
    else:
        p.call(name, x, p.like(x), order, accuracy=SUMMED)


@weight(1)
def likelihood(p):
    x, name = p.finite([1, 2], wide=True), p.choice("poisson_nll gaussian_nll triplet_margin".split())
    others = {"poisson_nll": [p.like(x, None, 0, 4)], "gaussian_nll": [p.like(x), p.like(x, None, 0.5)]}
    options = {"swap" if name == "triplet_margin" else "full": p.chance(0.5)}
    options["reduction"] = p.choice(["mean", "sum", "none"])
    p.call(name + "_loss", p.like(x), *others.get(name) or [p.like(x), p.like(x)], accuracy=SUMMED, **options)
