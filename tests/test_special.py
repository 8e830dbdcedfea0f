"""Values, gradients and Hessians of the special functions against mpmath."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import count, product

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
import scipy.special
import scipy.stats

from jaxmle import special

INF = np.inf
DIGITS = 100


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


def continued_fraction(first, term):
    """first + a1 / (b1 + a2 / (b2 + ...)) with (an, bn) = term(n), by Lentz's method."""
    value, c, d = first, first, 0
    for n in count(1):
        a, b = term(n)
        c, d = b + a / c, 1 / (b + a * d)
        value *= c * d
        if n % 2 and abs(c * d - 1) < 1e6 * mp.eps:
            return value


def both_tails(log_tail, is_lower):
    rest = mp.log1p(-mp.exp(log_tail))
    return (log_tail, rest) if is_lower else (rest, log_tail)


# mpmath's own incomplete functions give up on large shapes.
@cache
def gamma_tails(a, x):
    front = a * mp.log(x) - x - mp.loggamma(a)
    if x < a + 20:
        return both_tails(front + mp.log(mp.hyp1f1(1, a + 1, x, maxterms=10**7) / a), True)
    fraction = continued_fraction(x + 1 - a, lambda n: (n * (a - n), x + 2 * n + 1 - a))
    return both_tails(front - mp.log(fraction), False)


@cache
def beta_tails(a, b, odds):
    if odds > (a + 1) / (b + 1) * (1 + mp.mpf(1e-9)):
        return beta_tails(b, a, 1 / odds)[::-1]
    x = odds / (1 + odds)

    def term(n):
        k = n // 2
        return x * (-(a + k) * (a + b + k) if n % 2 else k * (b - k)) / ((a + n - 1) * (a + n)), 1

    front = a * mp.log(x) - b * mp.log1p(odds) - betaln(a, b)
    return both_tails(front - mp.log(a * continued_fraction(mp.mpf(1), term)), True)


def betaln(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def log1mexp(x):
    return mp.log1p(-mp.exp(x))


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def negative_binomial(y, log_mu, log_theta):
    theta, odds = mp.exp(log_theta), mp.exp(log_mu - log_theta)
    ways = mp.loggamma(y + theta) - mp.loggamma(theta) - mp.loggamma(y + 1)
    return ways + y * mp.log(odds) - (y + theta) * mp.log1p(odds)


def negative_binomial_tails(y, log_mu, log_theta):
    return beta_tails(mp.exp(log_theta), y + 1, mp.exp(log_theta - log_mu))


def gamma(y, log_mu, shape):
    scaled = shape * y / mp.exp(log_mu)
    return shape * mp.log(scaled) - scaled - mp.loggamma(shape) - mp.log(y)


def t_logpdf(z, df):
    return -betaln(df / 2, mp.mpf(0.5)) - mp.log(df) / 2 - (df + 1) / 2 * mp.log1p(z * z / df)


def t_logcdf(z, df):
    beyond = beta_tails(mp.mpf(0.5), df / 2, z * z / df)[1] if z else 0
    return both_tails(beyond - mp.log(2), z < 0)[0]


@dataclass(frozen=True, eq=False)
class Case:
    """`scales` has a letter per argument: differentiate in it (x), in its log (l), or not at all (-)."""

    name: str
    scales: str
    reference: Callable
    points: list
    tolerance: float
    # Values and gradients smaller than this are held to an absolute error instead.
    floor: float = 1e-290
    adapt: Callable = lambda function: function

    @property
    def size(self):
        return len(self.scales.replace("-", ""))

    def moved(self, point, steps, exp):
        steps = iter(steps)
        return [
            x if scale == "-" else x + next(steps) if scale == "x" else x * exp(next(steps))
            for x, scale in zip(point, self.scales, strict=True)
        ]


def grid(*axes):
    return list(product(*axes))


def signed(*values):
    return [0.0, *values, *(-x for x in values)]


POSITIVE = grid([1e-30, 1e-8, 1e-3, 0.3, 1, 1.4616, 2, 3.7, 7.999, 8, 8.001, 25, 1e4, 1e15])
SHAPES = [1e-3, 0.4, 1, 3, 25, 1e4, 1e8]
GAMMA = grid(SHAPES, [1e-100, 1e-5, 0.3, 0.999, 1.002, 4.1, 30, 800, 1e12]) + [
    (a, a + k * a**0.5) for a in (25, 1e4, 1e8) for k in (-4, 0, 3, 30)
]
BETA = grid([1e-3, 1, 3.5, 1e4], [1e-3, 0.4, 40, 1e8], [-140, -16, 0, 2.2, 60]) + [
    (a, b, np.log(a / b) + k * (1 / a + 1 / b) ** 0.5)
    for a, b, k in [(30, 50, 0.5), (1e8, 20, -3), (20, 1e8, -0.5), (1e4, 1e4, 1), (1e8, 3e8, -9), (1e8, 3e8, 3)]
]
LOG_THETAS = np.log([1e-6, 0.3, 2, 9, 1e3, 1e8, 1e15])
COUNTS = grid([0, 2, 7, 300], [-30, -2, 1.5, 6, 25], LOG_THETAS) + grid([1], [-2, 6], LOG_THETAS)
LARGE_COUNTS = [(y, np.log(y + 2 * y**0.5), t) for y in (1e4, 1e6) for t in LOG_THETAS]
# At y = 0 the slope of a tail in log theta is about mu, and its error stays near 1e-16 as mu shrinks.
COUNT_TAILS = [point for point in COUNTS if point[:2] != (0, -30)] + grid([0], [-9], LOG_THETAS) + LARGE_COUNTS
T = grid(signed(1e-9, 5e-4, 1.1e-3, 0.7, 2, 9, 1e3, 1e20), [1e-2, 1, 4.5, 17, 1e3, 1e8, 1e15])
AROUND_ZERO = signed(1e-20, 1e-7, 0.01, 0.124, 0.126, 0.49, 0.51, 0.999)
NORMAL = grid(signed(1e-9, 0.3, 1, 2.5, 5, 7.9, 20.1, 26.6, 35, 1e3, 1e5, 1e10))


def poisson(y, log_rate):
    return y * log_rate - mp.exp(log_rate) - mp.loggamma(y + 1)


def on_logit(function):
    return lambda a, b, t: function(a, b, special.sigmoid(t), special.sigmoid(-t))


def near_peak(*counts):
    return [(y, np.log(y) + k / y**0.5) for y in counts for k in (-3, 0.5, 20)]


CASES = [
    Case("gammaln", "l", mp.loggamma, POSITIVE, 1e-13, floor=1),
    Case("digamma", "l", mp.digamma, POSITIVE, 1e-13, floor=1),
    Case("trigamma", "l", lambda x: mp.psi(1, x), POSITIVE, 1e-13),
    Case("betaln", "ll", betaln, grid([*SHAPES, 2, 1e15], [*SHAPES, 2]), 1e-13, floor=1),
    Case("log_ndtr", "x", log_ndtr, NORMAL, 1e-13),
    Case("log1p_ratio", "x", lambda x: mp.log1p(x) / x if x else 1, grid([*AROUND_ZERO, 30, 1e9]), 1e-12),
    Case("expm1_ratio", "x", lambda x: mp.expm1(x) / x if x else 1, grid([*AROUND_ZERO, 300, -800]), 1e-13),
    Case("log1mexp", "x", log1mexp, grid([-1e-12, -1e-3, -0.126, -0.69, -0.7, -5, -40, -600]), 1e-13),
    Case("log1mexpexp", "x", lambda x: log1mexp(-mp.exp(x)), grid([-40, -5, -0.69, -0.51, -0.49, 0, 1, 3.5, 6]), 1e-12),
    Case("logdiffexp", "xx", lambda a, b: a + log1mexp(b - a), grid([-3, 0, 20], [-3.001, -8, -50]), 1e-13),
    Case("poisson_logpmf", "xx", poisson, grid([0, 1, 2, 9, 300], [-700, -30, 0.1, 0.7, 2.3, 30]), 1e-13),
    # Rounding log_rate alone moves these by about 1e-15 sqrt(y).
    Case("poisson_logpmf", "-x", poisson, near_peak(1e3, 1e6), 1e-11),
    Case("poisson_logpmf", "-x", poisson, near_peak(1e9, 1e12), 1e-8),
    Case("negative_binomial_logpmf", "-xx", negative_binomial, COUNTS + LARGE_COUNTS, 1e-11),
    Case("negative_binomial_logpmf", "xxx", negative_binomial, grid([0, 4], [-1, 2], [-2, 3]), 1e-12),
    Case("gamma_logpdf", "lxl", gamma, grid([1e-9, 1, 40], [-3, 1e-7, 4], [*SHAPES, 1e15]), 1e-12, floor=1),
    Case("student_t_logpdf", "xl", t_logpdf, T, 1e-11),
    Case("student_t_logcdf", "xl", t_logcdf, T, 1e-9),
    Case("log_gammainc", "ll", lambda a, x: gamma_tails(a, x)[0], GAMMA, 1e-9),
    Case("log_gammaincc", "ll", lambda a, x: gamma_tails(a, x)[1], GAMMA, 1e-9),
    Case("log_betainc", "llx", lambda a, b, t: beta_tails(a, b, mp.exp(t))[0], BETA, 1e-9, adapt=on_logit),
    Case("log_betaincc", "llx", lambda a, b, t: beta_tails(a, b, mp.exp(t))[1], BETA, 1e-9, adapt=on_logit),
    Case("negative_binomial_logcdf", "-xx", lambda *a: negative_binomial_tails(*a)[0], COUNT_TAILS, 1e-9),
    Case("negative_binomial_logsf", "-xx", lambda *a: negative_binomial_tails(*a)[1], COUNT_TAILS, 1e-9),
]


@cache
def expected(case, point):
    """Value, gradient and Hessian by central differences, with digits to spare."""
    with mp.workdps(DIGITS):
        h, unit = mp.mpf(10) ** -19, np.eye(case.size, dtype=int)

        @cache
        def at(*steps):
            exact = [mp.mpf(float(x)) for x in point]
            return case.reference(*case.moved(exact, [h * int(k) for k in steps], mp.exp))

        value = at(*0 * unit[0])

        def bend(e):
            return (at(*e) - 2 * value + at(*-e)) / h**2

        gradient = [(at(*e) - at(*-e)) / (2 * h) for e in unit]
        hessian = [[(bend(e + f) - bend(e) - bend(f)) / 2 if e @ f == 0 else bend(e) for e in unit] for f in unit]
        return float(value), np.array(gradient, dtype=float), np.array(hessian, dtype=float)


def derivatives(function, size, inner):
    """A function of `point` giving value, gradient and Hessian of `function(point, steps)` at zero steps."""

    def evaluate(point):
        def first(steps):
            gradient, value = inner(lambda s: (function(point, s),) * 2, has_aux=True)(steps)
            return gradient, (value, gradient)

        hessian, (value, gradient) = jax.jacfwd(first, has_aux=True)(jnp.zeros(size))
        return value, gradient, hessian

    return jax.jit(jax.vmap(evaluate))


def errors(case, inner):
    """The relative errors of value, gradient and Hessian: a row for each point."""
    function = case.adapt(getattr(special, case.name))
    evaluate = derivatives(lambda point, s: function(*case.moved(point, s, jnp.exp)), case.size, inner)
    got = map(np.asarray, evaluate(np.array(case.points, dtype=float)))
    rows = []
    for point, *found in zip(case.points, *got, strict=True):
        value, gradient, hessian = wanted = expected(case, point)
        # A Hessian entry may pass through zero, so it is also judged against its neighbours.
        slopes, bends = np.abs(gradient), np.sqrt(np.abs(np.diag(hessian)))
        neighbours = np.maximum(np.minimum.outer(slopes, slopes), np.outer(bends, bends))
        scales = abs(value), slopes, np.maximum(np.abs(hessian), neighbours if case.size > 1 else 0)
        rows.append(
            [
                np.max(np.abs(x - y) / np.maximum(scale, case.floor))
                for x, y, scale in zip(found, wanted, scales, strict=True)
            ]
        )
    return np.array(rows)


# Tails are slow to compile and come in pairs that share their code, so each takes one mode.
FORWARD_ONLY = {"log_gammainc", "log_betainc", "negative_binomial_logcdf", "student_t_logcdf"}
REVERSE_ONLY = {"log_gammaincc", "log_betaincc", "negative_binomial_logsf"}


@pytest.mark.parametrize(
    ("case", "inner"),
    [(case, jax.jacfwd) for case in CASES if case.name not in REVERSE_ONLY]
    + [(case, jax.jacrev) for case in CASES if case.name not in FORWARD_ONLY],
    ids=lambda x: x.name if isinstance(x, Case) else x.__name__,
)
def test_matches_mpmath(case, inner):
    found = errors(case, inner)
    wrong = {point: row for point, row in zip(case.points, found, strict=True) if not all(row < case.tolerance)}
    assert not wrong


def test_the_references_match_mpmaths_own_incomplete_functions():
    with mp.workdps(40):
        a, b = mp.mpf(2.5), mp.mpf(7)
        for x in (mp.mpf(1), mp.mpf(60)):
            assert mp.almosteq(mp.exp(gamma_tails(a, x)[1]), mp.gammainc(a, x, regularized=True), 1e-25, 0)
        for x in (mp.mpf(0.1), mp.mpf(0.9)):
            wanted = mp.betainc(a, b, 0, x, regularized=True)
            assert mp.almosteq(mp.exp(beta_tails(a, b, x / (1 - x))[0]), wanted, 1e-25, 0)


def test_tails_match_scipy_at_random_points():
    rng = np.random.default_rng(0)
    a, b = 10 ** rng.uniform(-3, 3, (2, 5000))
    x, share = rng.gamma(a + 1), rng.beta(a + 1, b + 1)
    for got, wanted in [
        (special.log_gammainc(a, x), scipy.special.gammainc(a, x)),
        (special.log_gammaincc(a, x), scipy.special.gammaincc(a, x)),
        (special.log_betainc(a, b, share), scipy.special.betainc(a, b, share)),
        (special.log_betaincc(a, b, share), scipy.special.betaincc(a, b, share)),
    ]:
        np.testing.assert_allclose(np.exp(got), wanted, rtol=2e-11)


POISSON = 3 * 0.5 - np.exp(0.5) - np.log(6)
# The function, the points, and the value at each.
LIMITS = [
    ("log_ndtr", [(INF,), (1e200,)], [0, 0]),
    ("log1mexp", [(-INF,)], [0]),
    ("log1mexpexp", [(-800,), (800,), (INF,)], [-800, 0, 0]),
    ("logdiffexp", [(1.5, -INF), (-INF, -INF)], [1.5, -INF]),
    ("log_gammaincc", [(2, 0), (0.1, 0), (2, INF), (1, 1e100)], [0, 0, -INF, -1e100]),
    ("log_betainc", [(2, 0.5, 0), (2, 0.5, 1)], [-INF, 0]),
    ("student_t_logpdf", [(0, 1e300), (0, INF)], [scipy.stats.norm.logpdf(0)] * 2),
    ("student_t_logcdf", [(-INF, 3), (INF, 3), (-2, INF)], [-INF, 0, scipy.stats.norm.logcdf(-2)]),
    ("poisson_logpmf", [(0, -INF), (2, -INF)], [0, -INF]),
    (
        "negative_binomial_logpmf",
        [(3, 0.5, 100), (3, 0.5, 800), (3, 0.5, INF), (0, -INF, 1), (0, 800, 0)],
        [POISSON, POISSON, POISSON, 0, -800],
    ),
    (
        "negative_binomial_logcdf",
        [(-1, 0, 0), (-INF, 0, 0), (INF, 0, 0), (0, -INF, 0), (3, 0.5, INF)],
        [-INF, -INF, 0, 0, scipy.stats.poisson.logcdf(3, np.exp(0.5))],
    ),
]


@pytest.mark.parametrize(("name", "points", "values"), LIMITS, ids=[name for name, *_ in LIMITS])
def test_limits_have_the_right_value_and_finite_derivatives(name, points, values):
    counts = name.startswith(("poisson", "negative"))

    def moved(point, steps):
        args = point + steps
        return getattr(special, name)(point[0] if counts else args[0], *args[1:])

    value, gradient, hessian = derivatives(moved, len(points[0]), jax.jacrev)(np.array(points, dtype=float))
    np.testing.assert_allclose(value, values, rtol=1e-13)
    assert np.isfinite(gradient).all()
    assert np.isfinite(hessian).all()


@pytest.mark.parametrize(
    ("name", "point"),
    [
        ("gammaln", (-0.5,)),
        ("log1mexp", (0.1,)),
        ("log_gammainc", (-1.0, 1.0)),
        ("log_gammainc", (1.0, -1.0)),
        ("log_gammainc", (1e60, 1e60)),
        ("log_gammaincc", (1e-15, 0.5)),
        ("log_betainc", (1.0, 1.0, 1.5)),
        ("student_t_logcdf", (np.nan, 3.0)),
    ],
)
def test_no_answer_is_nan(name, point):
    assert np.isnan(getattr(special, name)(*point))


def test_broadcasting_integers_and_nested_vmap_agree():
    a, x = np.array([[1], [2], [40]], dtype=np.int8), np.array([[0.5, 30.0]])

    def curvature(a, x):
        return jax.hessian(lambda shift: special.log_gammaincc(a, x + shift))(0.0)

    nested = jax.jit(jax.vmap(jax.vmap(curvature, (None, 0)), (0, None)))(a[:, 0], x[0])
    assert nested.dtype == np.float64
    np.testing.assert_allclose(jax.jit(curvature)(a, x), nested, rtol=1e-11, atol=1e-14)
