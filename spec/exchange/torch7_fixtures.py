"""Writes .t7 files as Torch7's torch.save does. PyTorch computes what their networks should give."""

import struct

import numpy as np
import torch
import torch.nn.functional as F

TYPES = {"uint8": "Byte", "int8": "Char", "int16": "Short", "int32": "Int", "int64": "Long",
         "float16": "Half", "float32": "Float", "float64": "Double"}


class Object:
    def __init__(self, name, **fields):
        self.name, self.fields = name, fields


class Storage:
    def __init__(self, values, kind=None):
        self.values, self.kind = np.ravel(values), kind or TYPES[values.dtype.name]


class Tensor:
    def __init__(self, storage, shape, strides, first=1):
        self.storage, self.shape, self.strides, self.first = storage, shape, strides, first


class Function:
    def __init__(self, upvalues):
        self.upvalues = upvalues


class Keyed(list):
    """A table as its pairs, for keys that Python cannot hash."""


def dense(x, kind=None):
    x = x.contiguous()
    return Tensor(Storage(x.numpy(), kind), x.shape, x.stride())


class Writer:
    def __init__(self, ascii=False, long="q"):
        self.ascii, self.long, self.out, self.seen = ascii, long, bytearray(), {}

    def put(self, code, *values):
        if not self.ascii or code in "bB":
            self.out += struct.pack(f"<{len(values)}{code}", *values)
        else:
            self.out += " ".join({"d": "%.17g", "f": "%.9g", "e": "%.9g"}.get(code, "%d") % v for v in values).encode()
        self.out += b"\n" if self.ascii and values else b""

    def text(self, text):
        self.put("i", len(text))
        self.put("B", *text.encode("latin-1"))

    def is_new(self, tag, value):
        new = id(value) not in self.seen
        self.put("i", tag)
        self.put("i", self.seen.setdefault(id(value), (len(self.seen) + 1, value))[0])
        return new

    def is_new_object(self, name, value):
        new = self.is_new(4, value)
        for text in ("V 1", name) if new else ():
            self.text(text)
        return new

    def write(self, value):
        match value:
            case None:
                self.put("i", 0)
            case bool():
                self.put("i", 5), self.put("i", value)
            case int() | float():
                self.put("i", 1), self.put("d", value)
            case str():
                self.put("i", 2), self.text(value)
            case torch.Tensor():
                self.write(dense(value))
            case Function() if self.is_new(8, value):
                self.text("os.exit(3)"), self.write(value.upvalues)
            case Object() if self.is_new_object(value.name, value):
                self.write(value.fields)
            case Storage() if self.is_new_object(f"torch.{value.kind}Storage", value):
                self.put(self.long, len(value.values))
                self.put(value.values.dtype.char.replace("l", self.long), *value.values.tolist())
            case Tensor() if self.is_new_object(f"torch.{value.storage.kind if value.storage else 'Float'}Tensor", value):
                self.put("i", len(value.shape))
                for longs in value.shape, value.strides, [value.first]:
                    self.put(self.long, *longs)
                self.write(value.storage)
            case dict() | list() if self.is_new(3, value):
                self.put("i", len(value))
                pairs = value.items() if type(value) is dict else value if type(value) is Keyed else enumerate(value, 1)
                for key, item in pairs:
                    self.write(key), self.write(item)
        return self.out


def values():
    """One of everything. Bytes of 10 and 32 are white space in an ASCII file."""
    counts, shared = torch.tensor([[10, 32, 2], [3, 4, 5]]), Storage(np.arange(12.0))
    node = Object("my.Node", label="a")
    node.fields["itself"] = node
    root = {name: counts.to(getattr(torch, name)) for name in TYPES}
    root |= {
        "cuda": dense(counts / 2, "Cuda"), "cuda_long": dense(-counts, "CudaLong"),
        "columns": Tensor(shared, (2, 3), (1, 4), 2), "repeated": Tensor(shared, (2, 2), (0, 1), 11),
        "storage": shared, "empty": Tensor(None, (), ()), "node": node,
        "list": [0.1, float("-inf"), float("nan"), True, False, "", " two\nlines\0\xff"],
    }
    root["root"] = root
    return root


def nn(name, **fields):
    return Object(name if "." in name else "nn." + name, **fields)


def sequential(*modules):
    return nn("Sequential", modules=list(modules))


def longs(*sizes):
    return Storage(np.array(sizes))


def window(kH, kW, dH, dW, **more):
    return dict(kH=kH, kW=kW, dH=dH, dW=dW, **more)


def conv(name, weight, bias, inputs, outputs, *geometry, **more):
    return nn(name, weight=weight, bias=bias, nInputPlane=inputs, nOutputPlane=outputs, **window(*geometry), **more)


def classifier(r):
    x, w1, b1, w2, b2, slope = r(2, 2, 9, 8), r(4, 2, 3, 2), r(4), r(4, 2, 2, 2), r(4), r(4)
    mean, variance, scale, shift, w3, b3 = r(4), r(4).exp(), r(4), r(4), r(3, 16) / 4, r(3)
    y = F.relu(F.batch_norm(F.conv2d(x, w1, b1, (2, 1), (1, 0)), mean, variance, scale, shift, eps=1e-3))
    y = F.local_response_norm(F.max_pool2d(y, (2, 2), (1, 2), ceil_mode=True), 3, 0.5, 0.6, 2)
    y = F.avg_pool2d(F.prelu(F.conv2d(y, w2, b2, groups=2), slope), 2, 2, 1, count_include_pad=False)
    y = F.log_softmax(F.linear(F.threshold(y.flatten(1) * 0.75, 0.1, -1), w3, b3), 1)
    return x, y, sequential(
        conv("SpatialConvolutionMM", w1.flatten(1), b1, 2, 4, 3, 2, 2, 1, padH=1, padW=0),
        nn("SpatialBatchNormalization", running_mean=mean, running_var=variance, weight=scale, bias=shift,
           eps=1e-3, momentum=0.1, affine=True, nDim=4),
        nn("cudnn.ReLU"),
        nn("SpatialMaxPooling", **window(2, 2, 1, 2, padH=0, padW=0, ceil_mode=True)),
        nn("SpatialCrossMapLRN", size=3, alpha=0.5, beta=0.6, k=2),
        conv("cudnn.SpatialConvolution", dense(w2, "Cuda"), dense(b2, "Cuda"), 4, 4, 2, 2, 1, 1, groups=2),
        nn("PReLU", weight=slope, nOutputPlane=4),
        nn("SpatialAveragePooling", **window(2, 2, 2, 2, padH=1, padW=1, divide=True, count_include_pad=False)),
        nn("View", size=longs(-1), numInputDims=3),
        nn("Dropout", p=0.25), nn("Dropout", p=0.5, v2=True), nn("Threshold", threshold=0.1, val=-1),
        nn("Linear", weight=w3.double(), bias=b3.double()), nn("LogSoftMax"))


def branching(r):
    x, w1, b1, w2, b2, w3 = r(1, 2, 4, 4), r(2, 2, 3, 3), r(2), r(2, 3, 3, 2), r(3), r(1, 5, 2, 2)
    y = x + F.conv2d(F.pad(x, (2, 0, 1, 1), "reflect"), w1, b1).tanh()
    y = torch.cat([F.conv_transpose2d(y, w2, b2, 2, (1, 0), (1, 0)), F.interpolate(y, scale_factor=2)], 1)
    y = torch.cat([F.pad(F.conv2d(y, w3, dilation=3), (1, 2, 1, 2)), F.leaky_relu(y, 0.2)], 1)
    y = F.elu(F.adaptive_max_pool2d(y * -0.5, (2, 3)), 0.7).transpose(2, 3).reshape(1, 36)
    residual = sequential(nn("SpatialReflectionPadding", pad_l=2, pad_r=0, pad_t=1, pad_b=1),
                          conv("SpatialConvolution", w1, b1, 2, 2, 3, 3, 1, 1), nn("Tanh"))
    return x, y, sequential(
        nn("ConcatTable", modules=[nn("Identity"), residual]), nn("CAddTable"),
        nn("Concat", dimension=2, modules=[
            conv("SpatialFullConvolution", w2, b2, 2, 3, 3, 2, 2, 2, padH=1, padW=0, adjH=1, adjW=0),
            nn("SpatialUpSamplingNearest", scale_factor=2)]),
        nn("DepthConcat", dimension=2, modules=[
            conv("SpatialDilatedConvolution", w3, None, 5, 1, 2, 2, 1, 1, dilationH=3, dilationW=3),
            nn("LeakyReLU", negval=0.2)]),
        nn("MulConstant", constant_scalar=-0.5), nn("SpatialAdaptiveMaxPooling", H=2, W=3), nn("ELU", alpha=0.7),
        nn("Transpose", permutations=[[3, 4]]), nn("Reshape", size=longs(36)))


def text(r):
    x, table, w, b = torch.tensor([[0, 4, 2, 1], [3, 3, 0, 4]]), r(5, 3), r(2, 6), r(2)
    frames = table[x]
    y = F.linear(torch.cat([frames[:, :-1], frames[:, 1:]], 2), w, b)
    y = torch.cat([y.clamp(-0.5, 2), y.sigmoid()], 2).reshape(6, 4).softmax(1)
    return x, y, nn("DataParallelTable", modules=[sequential(
        nn("LookupTable", weight=table, paddingValue=0),
        nn("TemporalConvolution", weight=w, bias=b, inputFrameSize=3, outputFrameSize=2, kW=2, dW=1),
        nn("ConcatTable", modules=[nn("Identity"), nn("Copy")]),
        nn("ParallelTable", modules=[nn("HardTanh", min_val=-0.5, max_val=2), nn("Sigmoid")]),
        nn("JoinTable", dimension=2, nInputDims=2), nn("View", size=longs(4)), nn("SoftMax"))])


def graph(r):
    """Its input is a list of x's two halves, and its two Linears share their weights."""
    x, w, b, nodes = r(2, 3, 4), r(4, 4), r(4), []
    weight, bias = dense(w), dense(b)

    def node(*sources, **data):
        feeds = [source.fields["data"] for source in sources]
        data["mapindex"] = Keyed([*enumerate(feeds, 1), *((feed, i) for i, feed in enumerate(feeds, 1))])
        nodes.append(Object("nngraph.Node", data=data))
        return nodes[-1]

    def linear():
        return nn("Linear", weight=Tensor(weight.storage, (4, 4), (4, 1)), bias=Tensor(bias.storage, (4,), (1,)))

    split = node(node(), nSplitOutputs=2)
    a, c = (node(node(split, selectindex=i), module=linear()) for i in (1, 2))
    last = node(node(node(c, module=nn("Abs")), a, module=nn("CSubTable")))
    return x, F.linear(x[1], w, b).abs() - F.linear(x[0], w, b), nn("gModule", forwardnodes=nodes, outnode=last)


def write(folder):
    for name, writer in {"binary": Writer(), "ascii": Writer(ascii=True), "short_longs": Writer(long="i")}.items():
        (folder / f"{name}.t7").write_bytes(writer.write(values()))
    weights = dense(torch.tensor([1.0, 2.0]))
    function = Function([{"name": "weights", "value": weights}])
    content = {"opt": {"schedule": function}, "again": [function], "weights": weights}
    (folder / "function.t7").write_bytes(Writer().write(content))
    networks = {f.__name__: dict(zip(("x", "y", "model"), f(torch.randn))) for f in (classifier, branching, text, graph)}
    (folder / "networks.t7").write_bytes(Writer().write(networks))
