"""Locating a spot of light in each of 5,000 small images, to a few hundredths of a pixel.

The images are simulated: a Gaussian spot on a flat background, with Poisson noise.
"""

import jax.numpy as jnp
import numpy as np

import jaxmle

rng, count = np.random.default_rng(0), 5000
py, px = np.indices((7, 7), dtype=float).reshape(2, -1)
true_x, true_y = rng.uniform(2.5, 3.5, (2, count, 1))
images = rng.poisson(10 + 200 * np.exp(-((px - true_x) ** 2 + (py - true_y) ** 2) / (2 * 1.1**2)))


def pixel(photons, px, py, x, y, width, height, background):
    mean = background + height * jnp.exp(-((px - x) ** 2 + (py - y) ** 2) / (2 * width**2))
    return photons * jnp.log(mean) - mean


# Axis 0 counts images and axis 1 pixels. The grid is shared, and each image starts at its own centroid.
total = images.sum(axis=1)
params = {
    "x": images @ px / total,
    "y": images @ py / total,
    "width": jaxmle.positive(1.0),
    "height": jaxmle.positive(150.0),
    "background": jaxmle.positive(5.0),
}
fits = jaxmle.fit_many(pixel, {"photons": images}, shared={"px": px, "py": py}, params=params)
print(fits.summary())

actual, reported = np.std(fits.params["x"] - true_x[:, 0]), fits.se["x"].mean()
print(f"\nError in x, in pixels: {actual:.4f} by the fits, {np.std(params['x'] - true_x[:, 0]):.4f} by the centroids.")
print(f"The fits' own standard errors average {reported:.4f}.")
assert fits.converged.all() and abs(reported / actual - 1) < 0.05
