"""The models of workloads.lua, in JAX, with channels last.

Each function returns forward(parameters, x), the parameters, a batch and its labels.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

rng = np.random.default_rng(1)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def ids(count, *shape):
    return rng.integers(count, size=shape, dtype=np.int32)


def weight(*shape):
    return normal(*shape) / math.sqrt(3 * math.prod(shape[:-1]))


def biased(*shape):
    return weight(*shape), np.zeros(shape[-1], np.float32)


def scales(width):
    return np.ones(width, np.float32), np.zeros(width, np.float32)


def linear(layer, x):
    return x @ layer[0] + layer[1]


def conv(kernel, x, stride=1):
    padding = [(kernel.shape[0] // 2,) * 2] * 2
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, None, None, ("NHWC", "HWIO", "NHWC"))


def norm(layer, x, axes):
    return jax.nn.standardize(x, axes, epsilon=1e-5) * layer[0] + layer[1]


def perceptron(sizes, batch, activation):
    def forward(layers, x):
        for layer in layers[:-1]:
            x = activation(linear(layer, x))
        return linear(layers[-1], x)

    return forward, [biased(*pair) for pair in zip(sizes, sizes[1:])], normal(batch, sizes[0]), ids(sizes[-1], batch)


def tiny():
    return perceptron([2, 16, 16, 2], 32, jnp.tanh)


def mlp():
    return perceptron([784, 512, 512, 10], 64, jax.nn.relu)


def cnn():
    def forward(layers, x):
        for kernel, bias in layers[:2]:
            x = jax.nn.relu(conv(kernel, x) + bias)
            batch, height, width, channels = x.shape
            x = x.reshape(batch, height // 2, 2, width // 2, 2, channels).max((2, 4))
        return linear(layers[3], jax.nn.relu(linear(layers[2], x.reshape(len(x), -1))))

    layers = [biased(3, 3, 1, 32), biased(3, 3, 32, 64), biased(3136, 128), biased(128, 10)]
    return forward, layers, normal(64, 28, 28, 1), ids(10, 64)


def resnet():
    """Its batch norms keep no running statistics, which spares JAX a little work."""

    def make_unit(size, inputs, outputs):
        return weight(size, size, inputs, outputs), scales(outputs)

    def make_block(inputs, outputs):
        shortcut = make_unit(1, inputs, outputs) if inputs != outputs else None
        return make_unit(3, inputs, outputs), make_unit(3, outputs, outputs), shortcut

    def unit(layer, x, stride=1):
        return norm(layer[1], conv(layer[0], x, stride), (0, 1, 2))

    def forward(layers, x):
        stem, *blocks, head = layers
        x = jax.nn.relu(unit(stem, x))
        for first, second, shortcut in blocks:
            y = unit(second, jax.nn.relu(unit(first, x, 2 if shortcut else 1)))
            x = jax.nn.relu(y + (unit(shortcut, x, 2) if shortcut else x))
        return linear(head, x.mean((1, 2)))

    widths = [16, 16, 16, 16, 32, 32, 32, 64, 64, 64]
    layers = [make_unit(3, 3, 16), *map(make_block, widths, widths[1:]), biased(64, 10)]
    return forward, layers, normal(64, 32, 32, 3), ids(10, 64)


def lstm():
    def recur(layer, x):
        def cell(state, from_input):
            hidden, memory = state
            i, f, g, o = jnp.split(from_input + hidden @ layer[1], 4, -1)
            memory = jax.nn.sigmoid(f) * memory + jax.nn.sigmoid(i) * jnp.tanh(g)
            hidden = jax.nn.sigmoid(o) * jnp.tanh(memory)
            return (hidden, memory), hidden

        zeros = jnp.zeros((x.shape[1], len(layer[1])))
        return jax.lax.scan(cell, (zeros, zeros), linear(layer[0], x))[1]

    def forward(layers, x):
        tokens, first, second, head = layers
        return linear(head, recur(second, recur(first, tokens[x])))

    cells = [(biased(inputs, 1024), weight(256, 1024)) for inputs in (128, 256)]
    return forward, [normal(65, 128), *cells, biased(256, 65)], ids(65, 64, 32), ids(65, 64, 32)


def gpt():
    def make_block():
        return scales(128), biased(128, 384), biased(128, 128), scales(128), biased(128, 512), biased(512, 128)

    def attend(qkv):
        q, k, v = (part.reshape(16, 128, 4, 32) for part in jnp.split(qkv, 3, -1))
        return jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(16, 128, 128)

    def forward(layers, x):
        tokens, positions, *blocks, last_norm, head = layers
        x = tokens[x] + positions
        for first_norm, qkv, out, second_norm, up, down in blocks:
            x += linear(out, attend(linear(qkv, norm(first_norm, x, -1))))
            x += linear(down, jax.nn.gelu(linear(up, norm(second_norm, x, -1)), approximate=False))
        return linear(head, norm(last_norm, x, -1))

    layers = [normal(65, 128), normal(128, 128), *(make_block() for _ in range(4)), scales(128), biased(128, 65)]
    return forward, layers, ids(65, 16, 128), ids(65, 16, 128)
