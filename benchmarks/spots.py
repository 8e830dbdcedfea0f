"""Gaussian spots on 5 × 5 pixels with Poisson noise, by a user's own function."""

from functools import partial

import jax.numpy as jnp
import numpy as np

import jaxmle

from . import peers
from .workload import Peer, Target, Workload, exported

PY, PX = np.indices((5, 5), dtype=float).reshape(2, -1)
STARTS = {"width": 1.0, "height": 400.0, "background": 15.0}


def brightness(px, py, x0, y0, width, height, background, xp=jnp):
    return background + height * xp.exp(-((px - x0) ** 2 + (py - y0) ** 2) / (2 * width**2))


def spot(counts, px, py, x0, y0, width, height, background):
    mean = brightness(px, py, x0, y0, width, height, background)
    return counts * jnp.log(mean) - mean


def spot_data(options, fits):
    """Camera counts, and their centroids as every contender's starts."""
    rng = options.rng()
    low, high = [1.5, 1.5, 0.8, 300, 10], [2.5, 2.5, 1.2, 600, 20]
    truth = rng.uniform(low, high, (options.scaled(fits), 5))
    blocks = np.array_split(truth, 1 + len(truth) // 100_000)
    counts = np.concatenate(
        [rng.poisson(brightness(PX, PY, *block.T[..., None], xp=np)).astype(np.uint16) for block in blocks]
    )
    total = counts.sum(axis=1)
    return {"counts": counts, "x0": counts @ PX / total, "y0": counts @ PY / total}


def fit(counts, x0, y0, **settings):
    params = {"x0": x0, "y0": y0} | {name: jaxmle.positive(start) for name, start in STARTS.items()}
    shared = {"px": PX, "py": PY}
    return exported("fit_many")(spot, {"counts": counts}, shared=shared, params=params, **settings)


def iminuit_peers():
    import numba

    @numba.njit(fastmath=True, error_model="numpy")
    def loss(theta, counts):
        x0, y0, (width, height, background), total = theta[0], theta[1], np.exp(theta[2:]), 0.0
        for at in range(len(counts)):
            mean = background + height * np.exp(-((PX[at] - x0) ** 2 + (PY[at] - y0) ** 2) / (2 * width**2))
            total += mean - counts[at] * np.log(mean)
        return total

    log_starts = np.log(list(STARTS.values()))

    def peer(strategy):
        def fit(tol, counts, x0, y0):
            theta = peers.migrad(tol, lambda theta: loss(theta, counts), (x0, y0, *log_starts), strategy)
            theta[2:] = np.exp(theta[2:])
            return theta

        return Peer(f"iminuit numba, strategy {strategy}", fit, compiles=True)

    return [peers.looped(peer(strategy), ("counts", "x0", "y0"), 1_000) for strategy in (0, 1)]


def spots(options):
    return Workload(spot_data(options, 100_000), fit, [Target(20, iminuit_peers)])


def spots_gpu(options):
    on_gpu = partial(fit, device=options.gpu())
    return Workload(spot_data(options, 10_000_000), on_gpu, fits_per_second=10_000_000)
