"""Calling a model's rules directly, with the parameters on their natural scale."""

import jax
import numpy as np

from jaxmle._model import call


def evaluate(model, rule, values, **rows):
    """`rule` at each of the `rows`, which are arrays by argument name."""
    values = {name: np.asarray(value, float) for name, value in values.items()}
    with jax.enable_x64(True):
        values |= {argument: link.forward(values[name]) for argument, (name, link) in model.link_args.items()}
        if not rows:
            return np.asarray(jax.jit(lambda values: call(rule, values))(values))
        return np.asarray(jax.jit(jax.vmap(lambda values, row: call(rule, values | row), (None, 0)))(values, rows))


def draw(model, values, *shape):
    drawn = evaluate(model, model.sampler, values, key=jax.random.split(jax.random.key(3), np.prod(shape)))
    return drawn.reshape(*shape, *drawn.shape[1:]).astype(float)
