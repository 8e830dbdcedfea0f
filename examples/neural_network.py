"""A small neural network as a normal model's mean and spread. Any pytree is a parameter, an equinox module too."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

import jaxmle

rng = np.random.default_rng(0)
x = rng.uniform(-3, 3, 1000)
y = rng.normal(np.sin(2 * x), 0.2 + 0.1 * x**2)


def mean_and_spread(net, x):
    mean, log_spread = jnp.tanh(x * net["slopes"] + net["shifts"]) @ net["weights"] + net["levels"]
    return mean, jnp.exp(log_spread)


@jaxmle.model(
    net={
        name: rng.normal(size=shape) / 2 for name, shape in dict(slopes=8, shifts=8, weights=(8, 2), levels=2).items()
    },
    mean=lambda x, net: mean_and_spread(net, x)[0],
)
def network(y, x, net):
    return norm.logpdf(y, *mean_and_spread(net, x))


def ridge(params):  # without it, a network's weights are not identified
    return 0.05 * sum((each**2).sum() for each in jax.tree.leaves(params))


fit = jaxmle.fit(network, {"x": x, "y": y}, penalty=ridge)
grid = np.array([-2.0, 0.0, 1.0])
band = fit.predict({"x": grid}, interval="confidence").assign(x=grid, truth=np.sin(2 * grid))
spread = fit.delta(lambda params: {"spread at 2": mean_and_spread(params["net"], 2.0)[1]})
print(fit, band.round(3), spread[["estimate", "se"]].round(3), "The true spread at 2 is 0.6.", sep="\n")
assert (abs(band.estimate - band.truth) < 3 * band.se).all() and abs(spread.estimate.item() - 0.6) < 0.1
