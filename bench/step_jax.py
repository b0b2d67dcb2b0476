"""A workload's step under JAX's jit, with donated buffers, as a contender. A load names the workload."""

import functools

import jax
import jax.numpy as jnp

import timing
import workloads_jax

# Dispatching to another thread costs more than a small step does.
jax.config.update("jax_cpu_enable_async_dispatch", False)
jax.config.update("jax_compilation_cache_dir", timing.CACHE)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def adam(params, grads, means, squares, count):
    means = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, means, grads)
    squares = jax.tree.map(lambda s, g: 0.999 * s + 0.001 * g * g, squares, grads)

    def update(p, m, s):
        return p - 1e-4 * m / (1 - 0.9**count) / (jnp.sqrt(s / (1 - 0.999**count)) + 1e-8)

    return jax.tree.map(update, params, means, squares), means, squares, count


def load(name):
    forward, params, x, y = getattr(workloads_jax, name)()
    x, y = jnp.asarray(x), jnp.asarray(y)

    def loss(params, x, y):
        return -jnp.take_along_axis(jax.nn.log_softmax(forward(params, x)), y[..., None], -1).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state, x, y):
        params, means, squares, count = state
        value, grads = jax.value_and_grad(loss)(params, x, y)
        return adam(params, grads, means, squares, count + 1), value

    zeros = jax.tree.map(lambda p: 0 * p, params)
    state = jax.tree.map(jnp.array, (params, zeros, zeros, jnp.zeros(())))

    def run(steps):
        nonlocal state
        for _ in range(steps):
            state, value = step(state, x, y)
        value.block_until_ready()

    run(1)
    return run, sum(p.size for p in jax.tree.leaves(params))


timing.serve(load)
