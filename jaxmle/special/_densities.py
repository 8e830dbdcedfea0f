"""Log-densities in forms that keep their accuracy for huge counts and shapes."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ._elementary import NEAR_ZERO, exp_excess, exp_excess_series, log1p_ratio
from ._gamma import LOG_SQRT_2PI, digamma, stirling_change, stirling_error
from ._logistic import log_sigmoid, sigmoid, softplus
from ._rules import floats, with_partials

# Beyond these the Poisson and normal limits hold to every digit, and powers would soon overflow.
MAX_LOG_THETA = 200.0
MAX_DF = 1e80


def capped(x: jax.Array, limit: float) -> jax.Array:
    """min(x, limit), without the halved derivative of `jnp.minimum` at the tie."""
    return jnp.where(x > limit, limit, x)


def _count_terms(y: jax.Array) -> tuple[jax.Array, jax.Array]:
    """log y, and the Poisson log-probability of y at rate y; both are 0 for y = 0.

    They are computed outside the derivative rules so that a caller can hoist them out of a loop.
    """
    positive = jnp.where(y == 0, 1.0, jax.lax.stop_gradient(y))
    log_y = jnp.log(positive)
    return log_y, jnp.where(y == 0, 0.0, -0.5 * log_y - LOG_SQRT_2PI - stirling_error(0, positive))


@with_partials(
    lambda y, log_rate, *_: log_rate - digamma(y + 1), lambda y, log_rate, *_: y - jnp.exp(log_rate), None, None
)
def _poisson(y: jax.Array, log_rate: jax.Array, log_y: jax.Array, peak: jax.Array) -> jax.Array:
    gap = jnp.where(y == 0, -1.0, log_rate - log_y)
    far = jnp.exp(log_rate) - y * (1 + gap)
    return peak - jnp.where(jnp.abs(gap) < NEAR_ZERO, y * exp_excess_series(gap), far)


def poisson_logpmf(y: ArrayLike, log_rate: ArrayLike) -> jax.Array:
    """Log-probability of the count y >= 0, which is not checked to be whole."""
    y, log_rate = floats(y, log_rate)
    return _poisson(y, log_rate, *_count_terms(y))


def _log_frailty(y: jax.Array, log_mu: jax.Array, log_theta: jax.Array) -> jax.Array:
    """log((y + theta) / (mu + theta)): the log of the gamma mixing variable's mean, given y."""
    return jnp.log1p(y * jnp.exp(-log_theta)) - softplus(log_mu - log_theta)


def _slope_in_count(y: jax.Array, log_mu: jax.Array, log_theta: jax.Array, *_: jax.Array) -> jax.Array:
    return digamma(y + jnp.exp(log_theta)) - digamma(y + 1) + log_sigmoid(log_mu - log_theta)


def _slope_in_log_mu(y: jax.Array, log_mu: jax.Array, log_theta: jax.Array, *_: jax.Array) -> jax.Array:
    # mu theta / (mu + theta), led by the smaller of the two so that its derivatives do not cancel.
    below, log_odds = log_mu < log_theta, log_mu - log_theta
    harmonic = jnp.exp(jnp.where(below, log_mu, log_theta)) * sigmoid(jnp.where(below, -log_odds, log_odds))
    return y * sigmoid(-log_odds) - harmonic


def _slope_in_log_theta(y: jax.Array, log_mu: jax.Array, log_theta: jax.Array, *_: jax.Array) -> jax.Array:
    theta = jnp.exp(log_theta)
    errors = stirling_change(1)(theta, y)
    return theta * (errors - exp_excess(_log_frailty(y, log_mu, log_theta))) + 0.5 * y / (y + theta)


@with_partials(_slope_in_count, _slope_in_log_mu, _slope_in_log_theta, None, None)
def _negative_binomial(
    y: jax.Array, log_mu: jax.Array, log_theta: jax.Array, log_y: jax.Array, peak: jax.Array
) -> jax.Array:
    # A Poisson term, plus corrections that each vanish like 1 / theta.
    theta, log_frailty = jnp.exp(log_theta), _log_frailty(y, log_mu, log_theta)
    errors = stirling_change(0)(theta, y)
    correction = errors - theta * exp_excess(log_frailty) - 0.5 * jnp.log1p(y * jnp.exp(-log_theta))
    return _poisson(y, log_mu + log_frailty, log_y, peak) + correction


def negative_binomial_logpmf(y: ArrayLike, log_mu: ArrayLike, log_theta: ArrayLike) -> jax.Array:
    """Log-probability of the count y >= 0, with mean mu and variance mu + mu**2 / theta."""
    y, log_mu, log_theta = floats(y, log_mu, log_theta)
    return _negative_binomial(y, log_mu, capped(log_theta, MAX_LOG_THETA), *_count_terms(y))


def gamma_logpdf(y: ArrayLike, log_mu: ArrayLike, shape: ArrayLike) -> jax.Array:
    """Log-density at y > 0, with mean mu and variance mu**2 / shape."""
    y, log_mu, shape = floats(y, log_mu, shape)
    log_y = jnp.log(y)
    constant = 0.5 * jnp.log(shape) - LOG_SQRT_2PI - stirling_error(0, shape)
    return constant - shape * exp_excess(log_y - log_mu) - log_y


def _t_slope_in_df(z: jax.Array, df: jax.Array) -> jax.Array:
    ratio = z * z * (1 / df)
    return 0.5 * (ratio / (1 + ratio) * (1 / df) - exp_excess(-jnp.log1p(ratio)))


@with_partials(lambda z, df: -z * (1 + 1 / df) / (1 + z * z * (1 / df)), _t_slope_in_df)
def _t_kernel(z: jax.Array, df: jax.Array) -> jax.Array:
    return -0.5 * (df + 1) * jnp.log1p(z * z * (1 / df))


def student_t_logpdf(z: ArrayLike, df: ArrayLike) -> jax.Array:
    """Log-density of the standard t distribution with df > 0 degrees of freedom."""
    z, df = floats(z, df)
    df = capped(df, MAX_DF)
    errors = stirling_error(0, 0.5 * df + 0.5) - stirling_error(0, 0.5 * df)
    return errors + 0.5 * log1p_ratio(1 / df) - (0.5 + LOG_SQRT_2PI) + _t_kernel(z, df)
