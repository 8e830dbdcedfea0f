"""Log tail probabilities of the gamma and beta distributions, and of those that reduce to them."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ._densities import MAX_DF, MAX_LOG_THETA, capped, negative_binomial_logpmf, poisson_logpmf, student_t_logpdf
from ._elementary import log1mexp
from ._gamma import betaln_slope
from ._logistic import log_sigmoid, sigmoid
from ._quadrature import log_outer_area
from ._rules import floats, with_partials


def _tail_or_rest(log_tail: jax.Array, wanted: jax.Array) -> jax.Array:
    # Only a vanishing shape puts the outer tail this close to 1, and then rounding swamps the rest.
    rest = jnp.where(log_tail > -1e-10, jnp.nan, log1mexp(jnp.where(wanted, -1.0, log_tail)))
    return jnp.where(wanted, log_tail, rest)


def _at_ends(inside: jax.Array, bottom: jax.Array, top: jax.Array, lower: bool) -> jax.Array:
    """Fill in the ends of the support, where a tail holds all or nothing."""
    empty, full = (bottom, top) if lower else (top, bottom)
    return jnp.where(empty, -jnp.inf, jnp.where(full, 0.0, inside))


@partial(jax.jit, static_argnames="lower")
def _gamma_tail(a: jax.Array, x: jax.Array, lower: bool) -> jax.Array:
    bottom, top = x == 0, x == jnp.inf
    x = jnp.where(bottom | top, 1.0, x)
    log_area, is_lower = log_outer_area(a, x)
    log_tail = poisson_logpmf(a, jnp.log(x)) + jnp.log(a) + log_area
    return _at_ends(_tail_or_rest(log_tail, is_lower == lower), bottom, top, lower)


def _beta_tail(log_density: jax.Array, a: ArrayLike, log_mu: jax.Array, log_b: jax.Array, lower: bool) -> jax.Array:
    """A tail of Beta(a, b) cut at mu / (mu + b), given the density there on the logit scale.

    At fixed mu it tends to a gamma tail as b grows, and nothing here cancels on the way.
    """
    # Reflect so that the cut is at most 1/2.
    flip, log_a = log_mu > log_b, jnp.log(a)
    log_odds = jnp.where(flip, log_b - log_mu, log_mu - log_b)
    a, mu = jnp.where(flip, jnp.exp(log_b), a), jnp.exp(jnp.where(flip, log_a + log_odds, log_mu))
    p = sigmoid(log_odds)
    log_area, is_lower = log_outer_area(a, a * p + mu * (1 - p), p)
    return _tail_or_rest(log_density + log_area, (is_lower ^ flip) == lower)


def log_gammainc(a: ArrayLike, x: ArrayLike) -> jax.Array:
    """log P(X <= x) for X ~ Gamma(a, 1), with a > 0 and 0 <= x <= inf."""
    return _gamma_tail(*floats(a, x), lower=True)


def log_gammaincc(a: ArrayLike, x: ArrayLike) -> jax.Array:
    """log P(X > x) for X ~ Gamma(a, 1), with a > 0 and 0 <= x <= inf."""
    return _gamma_tail(*floats(a, x), lower=False)


@with_partials(
    lambda a, b, log_odds: log_sigmoid(log_odds) - betaln_slope(a, b),
    lambda a, b, log_odds: log_sigmoid(-log_odds) - betaln_slope(b, a),
    lambda a, b, log_odds: a * sigmoid(-log_odds) - b * sigmoid(log_odds),
)
def _logit_beta_logpdf(a: jax.Array, b: jax.Array, log_odds: jax.Array) -> jax.Array:
    return negative_binomial_logpmf(a, jnp.log(b) + log_odds, jnp.log(b)) + jnp.log(a)


@partial(jax.jit, static_argnames="lower")
def _log_betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike, complement: ArrayLike | None, lower: bool) -> jax.Array:
    a, b, x = floats(a, b, x)
    (rest,) = floats(1 - x if complement is None else complement)
    bottom, top = x == 0, rest == 0
    log_odds = jnp.log(jnp.where(bottom, 1.0, x)) - jnp.log(jnp.where(top, 1.0, rest))
    inside = _beta_tail(_logit_beta_logpdf(a, b, log_odds), a, jnp.log(b) + log_odds, jnp.log(b), lower)
    return _at_ends(inside, bottom, top, lower)


def log_betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike, complement: ArrayLike | None = None) -> jax.Array:
    """log P(X <= x) for X ~ Beta(a, b). Pass 1 - x as `complement` if subtracting would lose it."""
    return _log_betainc(a, b, x, complement, lower=True)


def log_betaincc(a: ArrayLike, b: ArrayLike, x: ArrayLike, complement: ArrayLike | None = None) -> jax.Array:
    """log P(X > x) for X ~ Beta(a, b). Pass 1 - x as `complement` if subtracting would lose it."""
    return _log_betainc(a, b, x, complement, lower=False)


@partial(jax.jit, static_argnames="lower")
def _negative_binomial_tail(y: jax.Array, log_mu: jax.Array, log_theta: jax.Array, lower: bool) -> jax.Array:
    bottom, top = y <= -1, (y == jnp.inf) | ((log_mu == -jnp.inf) & (y > -1))
    a = jnp.where((y <= -1) | (y == jnp.inf), 1.0, y + 1)
    log_mu, log_theta = jnp.where(log_mu == -jnp.inf, 0.0, log_mu), capped(log_theta, MAX_LOG_THETA)
    log_density = negative_binomial_logpmf(a, log_mu, log_theta) + jnp.log(a)
    return _at_ends(_beta_tail(log_density, a, log_mu, log_theta, not lower), bottom, top, lower)


def negative_binomial_logcdf(y: ArrayLike, log_mu: ArrayLike, log_theta: ArrayLike) -> jax.Array:
    """log P(Y <= y) for a whole or infinite y. Other values of y are interpolated, not floored."""
    return _negative_binomial_tail(*floats(y, log_mu, log_theta), lower=True)


def negative_binomial_logsf(y: ArrayLike, log_mu: ArrayLike, log_theta: ArrayLike) -> jax.Array:
    """log P(Y > y) for a whole or infinite y. Other values of y are interpolated, not floored."""
    return _negative_binomial_tail(*floats(y, log_mu, log_theta), lower=False)


@jax.jit
def _t_logcdf(z: jax.Array, df: jax.Array) -> jax.Array:
    df = capped(df, MAX_DF)
    # The beta form goes through log |z|, so a Taylor series takes over around zero.
    central, infinite = z * z * (1 + 1 / df) < 1e-6, jnp.isinf(z)
    near, far = jnp.where(central, z, 0.0), jnp.where(central | infinite, 1.0, jnp.abs(z))
    series = near * (1 - near**2 * (1 + 1 / df) * (1 / 6 - near**2 * (1 + 3 / df) / 40))
    middle = jnp.log(0.5 + jnp.exp(student_t_logpdf(0.0, df)) * series)
    log_far, log_two = jnp.log(far), math.log(2)
    log_density = student_t_logpdf(far, df) + log_far
    both_tails = _beta_tail(log_density, 0.5, 2 * log_far - log_two, jnp.log(df) - log_two, lower=False)
    inside = jnp.where(central, middle, _tail_or_rest(both_tails - log_two, z < 0))
    return _at_ends(inside, z == -jnp.inf, z == jnp.inf, lower=True)


def student_t_logcdf(z: ArrayLike, df: ArrayLike) -> jax.Array:
    """log P(T <= z) for the standard t distribution. The upper tail is `student_t_logcdf(-z, df)`."""
    return _t_logcdf(*floats(z, df))
