"""One random program: a pool of tensors, and statements that PyTorch runs as they are made.

Each statement runs twice: in its own dtypes, and in float64 as the judge of rounding. The judge then
takes the first run's values, as grain will, so every statement starts from the same bits in all three.
"""

import math
import random
import re

import numpy
import torch

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
PALETTES = [[torch.float64], [torch.float32], [torch.float32], [torch.float32, torch.float64], FLOATS, FLOATS]
ACROSS_VECTORS = [7, 8, 9, 15, 16, 17, 31, 33, 63, 65, 130]

# A result may be this far from the judge's, in proportion: 2 units in the last place for the halves,
# and 16 for float32. Nothing judges float64, so its figure must cover conditioning too.
ROUNDING = {torch.float16: 2**-9, torch.bfloat16: 2**-6, torch.float32: 2**-19, torch.float64: 1e-11}
# In proportion to what: nothing, the element, or the largest of the result and the operands.
EXACT, POINTWISE, SUMMED = "exact", "pointwise", "summed"
# Only a wild program computes on with NaNs, or with values beyond this.
TAME = 1000

# Ops whose gradients are arbitrary at a NaN; and at an infinity too. Nothing is computed on from there.
ARBITRARY_AT_NAN = re.compile("clamp|hardtanh|median|^s?elu")
ARBITRARY_AT_INFINITY = re.compile("remainder|prod|max_pool|margin|embedding_loss")

STATEMENTS = []


def weight(count):
    """Registers a function that adds a statement and its inputs, and says how often to choose it."""

    def register(statement):
        STATEMENTS.extend([statement] * count)
        return statement

    return register


class Axis(int):
    """An axis or a position, which Lua counts from 1."""


class Abandoned(Exception):
    """The judge refused a statement that the first run took, so the program ends before it."""


class Variable:
    """A tensor of the program, in both runs."""

    def __init__(self, name, tensor, judge):
        self.name, self.tensor, self.judge = name, tensor, judge
        self.shape, self.rank, self.dtype = list(tensor.shape), tensor.dim(), tensor.dtype
        self.memory = tensor.untyped_storage()._cdata
        self.stale = False

    def read(self):
        self.values = doubles(self.tensor).copy()
        self.low, self.high = (self.values.min(), self.values.max()) if self.values.size else (1, 1)
        self.tame = -TAME <= self.low and self.high <= TAME

    def is_finite(self):
        return math.isfinite(self.high - self.low)

    def largest(self):
        return max(-self.low, self.high) if self.tame else largest(self.values)


def doubles(tensor):
    return tensor.detach().double().numpy().ravel()


def largest(values):
    return float(numpy.abs(values).max(initial=0, where=numpy.isfinite(values)))


def lua(value):
    """A value as Lua source."""
    if isinstance(value, Variable):
        return value.name
    if isinstance(value, Axis):
        return str(value + (value >= 0))
    if value is None or isinstance(value, bool):
        return {None: "nil", True: "true", False: "false"}[value]
    if isinstance(value, (list, tuple)):
        return "{" + ", ".join(map(lua, value)) + "}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (str, torch.dtype)):
        return repr(str(value).removeprefix("torch."))
    return str(value) if math.isfinite(value) else "0/0" if value != value else f"{value > 0 or -1:d}/0"


def resolve(value, judging, copied):
    """An argument for one of the two runs."""
    if isinstance(value, Variable):
        tensor = value.judge if judging else value.tensor
        return tensor.clone() if value.memory in copied else tensor
    if isinstance(value, (list, tuple)):
        return type(value)(resolve(item, judging, copied) for item in value)
    return int(value) if isinstance(value, Axis) else value


def variables_in(value):
    if isinstance(value, (list, tuple)):
        return [x for item in value for x in variables_in(item)]
    return [value] if isinstance(value, Variable) else []


def evaluate(function, arguments, judging, written):
    """A write reads copies of what shares its target's memory, which is what grain promises. PyTorch by
    itself refuses some overlaps and garbles others."""
    torch.set_default_dtype(torch.float64 if judging else torch.float32)
    doomed = {x.memory for x in written}
    results = function(resolve(arguments[0], judging, ()), *resolve(arguments[1:], judging, doomed))
    return [] if results is None else [results] if torch.is_tensor(results) else list(results)


def is_arbitrary(op, code, operands, results):
    if ARBITRARY_AT_NAN.search(op):  # or at a bound that is not finite
        meets = "/0" in code or any(math.isnan(x.low) for x in operands)
    else:
        meets = ARBITRARY_AT_INFINITY.search(op) and not all(x.is_finite() for x in [*operands, *results])
    return meets and any(x.tensor.requires_grad for x in operands)


class Program(random.Random):
    """The source of every choice, and the record of the steps so far."""

    def __init__(self, seed):
        super().__init__(seed)
        self.name = seed
        self.noise = numpy.random.default_rng(seed)
        self.floats = self.choice(PALETTES)
        self.wild = self.chance(0.15)  # it has NaNs and infinities
        self.twice = self.chance(0.25)  # it takes second derivatives
        self.compiled = self.chance(0.2)
        self.most = 20000 if self.chance(0.01) else 400
        self.variables, self.leaves, self.steps, self.numbers, self.count = [], [], [], [], 0
        self.given, self.read_only = set(), set()  # memories: of the inputs, and that no write may touch
        self.constants = False  # whether operands must be free of gradients for now
        self.notes = {}  # what a reference has to say about the statement in hand

    # Choices

    def chance(self, probability):
        return self.random() < probability

    def dtype(self, floating=0.7):
        return self.choice(self.floats if self.chance(floating) else [torch.bool, *INTEGERS])

    def size(self, most=130):
        sizes = ACROSS_VECTORS if self.chance(0.25 if self.most < 1000 else 0.9) else [1, 2, 2, 3, 3, 4, 5]
        return self.choice([size for size in sizes if size <= most] or [1])

    def shape(self, rank):
        shape = []
        for _ in range(rank):
            shape.append(self.size(self.most // math.prod(shape)))
        if shape and self.chance(0.04):
            shape[0] = 0
        self.shuffle(shape)
        return shape

    def axis(self, x, extra=0):
        rank = max(x.rank + extra, 1)
        return Axis(rank if self.chance(0.005) else self.randrange(-rank, rank))

    def axes(self, x):
        chosen = self.sample(range(max(x.rank, 1)), self.randint(1, max(x.rank, 1)))
        return [Axis(axis - self.choice([0, max(x.rank, 1)])) for axis in chosen]

    def number(self):
        if self.wild and self.chance(0.1):
            return self.choice([math.inf, -math.inf, math.nan])
        return self.choice([0, 1, 1, 2, 2, 3, -1, -2, 7, 0.5, -0.25, 1.5, 0.1, 300])

    # Tensors

    def new(self, shape, dtype=None, low=-3, high=3, grad=None):
        """An input. Its values often tie and are often whole, and its axes may lie in any order."""
        dtype, order = dtype or self.dtype(), list(range(len(shape)))
        if self.chance(0.15):
            self.shuffle(order)
        steps = self.choice([2, 16, 1024]) if dtype.is_floating_point else 1
        least = math.ceil((max(low, 0) if dtype in (torch.bool, torch.uint8) else low) * steps)
        most = max(least, 1 if dtype == torch.bool else math.floor(high * steps))
        values = self.noise.integers(least, most + 1, math.prod(shape)) / steps
        if self.wild and dtype.is_floating_point and low == -3 and values.size and self.chance(0.4):
            for _ in range(self.randint(1, 3)):
                values[self.randrange(values.size)] = self.choice([math.nan, math.inf, -math.inf])
        tensor = torch.from_numpy(values.reshape([shape[axis] for axis in order])).to(dtype)
        grad = dtype.is_floating_point and not self.constants and (self.chance(0.6) if grad is None else grad)
        judge = tensor.to(torch.float64 if dtype.is_floating_point else dtype, copy=True)
        x = self.add(tensor.requires_grad_(grad), judge.requires_grad_(grad))
        self.given.add(x.memory)
        self.leaves += [x] * grad
        self.steps.append({"input": self.describe(x)})
        if order == sorted(order):
            return x
        return self.call("permute", x, [Axis(order.index(axis)) for axis in sorted(order)])[0]

    def live(self):
        return [x for x in self.variables if not x.stale and (x.tame or self.wild)]

    def find(self, suits):
        """A variable that suits, more often a recent one; or None."""
        found = [
            x
            for x in self.live()
            if suits(x) and x.values.size <= 4 * self.most and not (self.constants and x.tensor.requires_grad)
        ]
        return found[int(len(found) * self.random() ** 0.5)] if found and self.chance(0.9) else None

    def pick(self, ranks=range(5), floating=0.6):
        """A variable of one of these ranks, which with that probability must be floating-point."""
        must = self.chance(floating)
        return self.find(lambda x: x.rank in ranks and (x.dtype.is_floating_point or not must)) or self.new(
            self.shape(self.choice(ranks)), self.dtype(1 if must else 0.3)
        )

    def finite(self, ranks=range(5), wide=False):
        """A floating-point variable that is tame and not empty; if `wide`, not of half precision."""
        dtypes = FLOATS[2:] if wide else FLOATS
        found = self.find(lambda x: x.rank in ranks and x.dtype in dtypes and x.tame and x.values.size)
        dtype = self.choice([dtype for dtype in self.floats if dtype in dtypes])
        return found or self.new([size or 1 for size in self.shape(self.choice(ranks))], dtype, -2, 2)

    def like(self, x, shape=None, low=-2, high=2):
        """A finite variable of the dtype of x, and of its shape unless told."""
        return self.shaped(x.shape if shape is None else shape, x.dtype, low, high)

    def shaped(self, shape, dtype=None, low=-math.inf, high=math.inf, grad=None):
        """A variable of this shape, and of this dtype and within these bounds if they are given."""

        def suits(x):
            return (
                x.shape == list(shape)
                and dtype in (None, x.dtype)
                and not (x.low < low or x.high > high)
                and (x.tame or low == -math.inf)
                and grad in (None, x.tensor.requires_grad)
            )

        return (self.chance(0.7) and self.find(suits)) or self.new(
            shape, dtype, max(low, -3), high if high < math.inf else max(low, 0) + 3, grad
        )

    def broadcasting(self, shape, dtype=None, **bounds):
        """A variable that broadcasts to a shape."""
        if self.chance(0.5):
            shape = [size if self.chance(0.7) else 1 for size in shape[self.randint(0, len(shape)) :]]
        return self.shaped(shape, dtype, **bounds)

    def indices(self, shape, count):
        """Indices below `count`. Now and then one is not."""
        return self.shaped(shape, torch.int64, 0, count - 1 + self.chance(0.01))

    # Statements

    def add(self, tensor, judge):
        x = Variable(f"t{len(self.variables) + 1}", tensor, judge)
        x.read()
        self.variables.append(x)
        return x

    def store(self, values):
        self.numbers.append(values)
        self.count += values.size
        return self.count - values.size

    def describe(self, x):
        return {
            "name": x.name,
            "dtype": x.dtype,
            "shape": x.shape,
            "grad": x.tensor.requires_grad,
            "values": self.store(x.values),
        }

    def judged(self, x, rounding, scale):
        """Describes a result that may round differently. Without a scale, each element is its own."""
        result = {**self.describe(x), "relative": rounding, "absolute": 0}
        exact = (
            x.values
            if x.dtype == torch.float64 and rounding == ROUNDING[x.dtype]
            else doubles(x.judge).copy()
        )
        if exact is not x.values:
            result["judge"] = self.store(exact)
        if scale is not None:
            result["absolute"] = rounding * max(scale, x.largest()) + 2 * largest(exact - x.values)
        return result

    def describe_all(self, results, accuracy, rounding, scale):
        rounds = [x for x in results if accuracy != EXACT and x.dtype.is_floating_point]
        coarsest = max([rounding, *(ROUNDING[x.dtype] for x in rounds)])
        return [self.judged(x, coarsest, scale) if x in rounds else self.describe(x) for x in results]

    def call(self, name, *arguments, accuracy=EXACT, reference=None, **options):
        """Adds `grain.name(...)`. PyTorch runs `reference`, or its own function of that name."""
        space, _, short = name.rpartition(".")
        homes = [getattr(torch, space)] if space else [torch.Tensor, torch.nn.functional, torch]
        reference = reference or next(getattr(home, short) for home in homes if hasattr(home, short))
        keys, count = [key.replace("axis", "dim") for key in options], len(arguments)
        code = f"grain.{name}({', '.join(map(lua, [*arguments, options] if options else arguments))})"

        def function(*given):
            return reference(*given[:count], **dict(zip(keys, given[count:])))

        written = arguments[:1] if name.endswith("_") else []
        return self.run(name, code, function, [*arguments, *options.values()], accuracy, written)

    def run(self, op, code, function, arguments, accuracy=EXACT, written=(), rounding=0, scale=None):
        """Adds a statement, and returns the new variables: none if it writes or if PyTorch raises.

        A SUMMED result may round in proportion to `scale()`, and as coarsely as `rounding`."""
        step, operands = {"op": op, "code": code, "writes": bool(written)}, variables_in(arguments)
        self.notes, before = {}, [x.tensor.detach().clone() for x in written]
        try:
            tensors = evaluate(function, arguments, False, written)
        except (RuntimeError, IndexError, ValueError, TypeError, AssertionError, OverflowError) as error:
            for x, values in zip(written, before):  # PyTorch may have written a part
                x.tensor.data.copy_(values)
            self.steps.append({**step, "raises": str(error).split("\n")[0][:150]})
            return []
        notes, self.notes = self.notes, {}
        try:
            judges = evaluate(function, arguments, True, written)
        except RuntimeError as error:
            raise Abandoned from error

        self.notes = notes  # not the judge's
        if accuracy == SUMMED:
            scale = scale() if scale else max([0, *(x.largest() for x in operands)])
        results = [] if written else [self.add(*pair) for pair in zip(tensors, judges)]
        arbitrary = is_arbitrary(op, code, operands, results)
        aliases = [x for x in self.variables if any(x.memory == w.memory and x is not w for w in written)]
        for x in [*written, *aliases]:
            x.read()
        step["results"] = self.describe_all([*results, *written], accuracy, rounding, scale)
        step["aliases"] = [self.describe(x) for x in aliases]
        step["wild"] = not all(x.is_finite() for x in [*operands, *results])
        if arbitrary:
            notes["departure"] = "a gradient that a NaN or an infinity makes arbitrary, and is not compared"
            for x in [*results, *written, *aliases]:
                x.stale = True
        self.steps.append({**step, **notes})

        for x in [*written, *(x for x in results if all(x.memory != other.memory for other in operands))]:
            x.judge.data.copy_(x.tensor.data)
        return results
