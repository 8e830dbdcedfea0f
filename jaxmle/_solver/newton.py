"""Trust-region Newton, as one branch-free step that NumPy and JAX both run, and as an optax optimizer."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from .algebra import algebra_for, generic_direction, per_coordinate
from .trust_region import bounded_step

if TYPE_CHECKING:
    import optax

EPS = float(np.finfo(float).eps)
PROBE = 1e-4  # in standard errors
AGREEMENT = 1e-3  # between the Hessian and differences of the gradient
ENDLESS = 1e30  # a mean log-likelihood beyond any density's

# Errors and the information are as exact as the precision. Estimates get its square.
FINE = 3e-9

_NEGLIGIBLE_GAIN = 1e-11  # in the whole log-likelihood
_LONGEST_LOG_STEP = 4.0


class NewtonState(NamedTuple):
    """The best point so far, and the trial that is out. The loss is minus the mean log-likelihood."""

    point: Any
    value: Any
    gradient: Any
    hessian: Any
    trial: Any
    promise: Any  # the gain that the quadratic model expects of the trial
    whole: Any  # the trust region did not shorten the trial
    probing: Any  # the trial only tests the Hessian
    scale: Any  # of the trust region
    peak: Any  # the most curvature seen in each coordinate
    decrement: Any  # squared distance to the maximum, in standard errors
    count: Any  # observations
    steps: Any  # evaluations so far
    accepted: Any  # the last trial
    checked: Any  # within tolerance, and the Hessian has predicted a change of the gradient
    done: Any


def brisk(size: int) -> float:
    """The precision where passes are costly. With few parameters, all of a step shows in each error."""
    return 1e-6 * min(size / 5, 1) ** 3


def tolerance(count: Any, precision: float, xp: Any = np) -> Any:
    """On the squared decrement: `precision` of one observation's spread, and under 0.001 standard errors."""
    return xp.minimum(precision**2 * count, 1e-6)


def initial_state(point: Any, count: Any) -> NewtonState:
    xp = algebra_for(point).xp
    zero, zeros = xp.zeros(point.shape[1:])[()], xp.zeros_like(point)
    no, endless = zero > 0, zero + np.inf
    return NewtonState(
        point, endless, zeros, xp.zeros((len(point), *point.shape)), point, endless, no, no, zeros, zeros, endless,
        zero + count, zero, no, no, no,
    )  # fmt: skip


def advance(
    state: NewtonState, point: Any, value: Any, gradient: Any, hessian: Any, unitless: Any, precision: float
) -> NewtonState:
    """Take in the loss at `point`, keep it if it is better, and choose the next trial."""
    ops = algebra_for(gradient)
    xp, pick, dot = ops.xp, ops.pick, ops.dot
    count, first = state.count, state.steps == 0
    move, turn = point - state.point, gradient - state.gradient
    finite = xp.isfinite(value + ops.total(gradient) + ops.total(ops.total(hessian)))

    # Close to the maximum a gain is lost in the value's rounding, but the slopes still show it.
    gain = state.value - value
    unresolved = state.whole & (count * state.promise < 1e-4) & (count * abs(gain) < 1e-3)
    ratio = pick(unresolved, -dot(state.gradient + turn / 2, move), gain) / state.promise
    accepted = finite & (first | ((ratio > 1e-4) & ~state.probing))
    earlier = state.hessian
    point, value, gradient, hessian = pick(accepted, (point, value, gradient, hessian), state[:4])

    curvature = abs(ops.diagonal(hessian))
    dead = 1.0 * ((curvature == 0) & (gradient == 0))
    root = ops.inverse_root(hessian, dead)
    whitened = dot(root, gradient)
    decrement = count * dot(whitened, whitened)
    expected = dot(hessian, move)
    surprise = dot(root, turn - expected)
    agrees = finite & (dot(surprise, surprise) < AGREEMENT**2 * dot(expected, move))

    # Where the loss is nearly straight, its slope sets the scale: no step can gain much more than `room`.
    room = abs(value) + 10
    scale = xp.maximum(xp.maximum(curvature + dead, gradient**2 / (4 * room)), 0.5 * state.scale)
    growth = pick(accepted & (ratio > 0.25), pick(state.whole | (ratio > 0.75), 3.0, 1.0), 0.3)
    definite = xp.isfinite(decrement)
    radius = pick(first, pick(definite, 3.0, 0.5) * xp.sqrt(room), growth * xp.sqrt(dot(scale * move, move)))
    metric = xp.maximum(scale, per_coordinate(unitless, point) * (radius / _LONGEST_LOG_STEP) ** 2)
    reached = decrement < pick(agrees, tolerance(count, precision, xp), xp.minimum(FINE**2 * count, 1e-10))
    idle = reached | state.done | ~(radius > 0)
    # Racing down negative curvature tends to end where terms of the model merge or vanish.
    bowl, bowl_root = ops.only_if(~definite & ~idle, lambda: ops.mirrored(hessian, scale, dead), (hessian, root))
    step, whole = bounded_step(ops, gradient, bowl, dead, metric, radius, bowl_root, idle)
    promise = -dot(gradient + dot(bowl, step) / 2, step)
    # The Hessian's change over the last move gives third derivatives along it, and steps tend to line up.
    along = dot(expected, step) / dot(expected, move)
    across = step - along / 2 * move
    twist = dot(root, dot(hessian, across) - dot(earlier, across)) * along
    trusted = accepted & state.whole & whole & ~reached & (count * dot(twist, twist) < 0.1 * decrement)
    step = pick(trusted, step - ops.times(root, twist), step)

    # Newton's method ends quadratically at a true maximum. Slow progress means a limit, an edge or a kink.
    slow = ~(decrement < 0.01 * state.decrement) & ~first
    stuck = ~(count * promise > _NEGLIGIBLE_GAIN) & (slow | ~whole | ~(promise > 0))
    probing = reached & ~agrees & ~state.probing
    done = state.probing | pick(reached, agrees, stuck) | ~(abs(value) < xp.inf) | (value < -ENDLESS)
    probe = ops.times(root, per_coordinate(generic_direction(len(point)), point)) * (PROBE / xp.sqrt(count))
    # Curvature from where the fit was far worse says nothing about the curvature to expect now.
    peak = pick(accepted & (gain > 1), curvature, xp.maximum(state.peak, curvature))
    # The last step is too short to be worth a pass over the rows: the quadratic model is exact for it.
    checked = reached & agrees
    landed = point + step, value - promise, gradient + dot(hessian, step)
    point, value, gradient = pick(checked & whole, landed, (point, value, gradient))
    return NewtonState(
        point, value, gradient, hessian, pick(done, point, point + pick(probing, probe, step)), promise, whole,
        probing, scale, peak, decrement, count, state.steps + 1, accepted, checked, done,
    )  # fmt: skip


def reference_curvature(curvature: Any, peak: Any, size: Any, count: Any, unitless: Any, xp: Any) -> Any:
    """What each coordinate's curvature would be if it had not faded. `size` is how large it has been."""
    return xp.maximum(curvature, xp.where(unitless, 1 / count, xp.minimum(peak, 1 / (count * size**2))))


def at_rounding(curvature: Any, point: Any) -> Any:
    """Where one observation pins a coordinate down to its last bits, as in a perfect fit."""
    return curvature * (16 * EPS * point) ** 2 > 1


def certify(state: NewtonState, start: Any, unitless: Any) -> tuple[Any, Any]:
    """Whether this is beyond doubt a maximum, at no further evaluation; and the Hessian's inverse root."""
    ops = algebra_for(state.gradient)
    xp = ops.xp
    root, curvature = xp.asarray(ops.inverse_root(state.hessian, 0.0)), ops.diagonal(state.hessian)
    size = xp.maximum(abs(state.point), abs(start))
    reference = reference_curvature(curvature, state.peak, size, state.count, per_coordinate(unitless, size), xp)
    inflation = ops.total((root * root).swapaxes(0, 1)) * reference
    doubts = ~(inflation < 1e8) | at_rounding(curvature, state.point)
    return state.checked & (ops.total(1.0 * doubts) == 0), root


def newton(
    observations: float = 1.0, unitless: Any = False, precision: float = FINE
) -> "optax.GradientTransformationExtraArgs":
    """jaxmle's default optimizer: Newton's method in a trust region, for a flat vector of parameters.

    Call `update(gradient, state, params, value=, hessian=)`. The updated parameters are the next point
    to try; a bad trial is undone by the update after it. `state.point` is the best point so far, and
    once `state.done` is true the parameters are that point.

    Args:
        observations: How many observations the loss is the mean of. It sets the tolerances.
        unitless: Marks coordinates that are logs or logits, whose steps are kept moderate.
        precision: It stops once the Newton step is this share of one observation's spread.
    """

    import optax  # on first use, since it takes a while and a plain fit can do without

    own = Newton(observations, unitless, precision)
    return optax.GradientTransformationExtraArgs(own.init, own.update)  # pyright: ignore[reportArgumentType]


class Newton(NamedTuple):
    """What `newton` wraps."""

    observations: float = 1.0
    unitless: Any = False
    precision: float = FINE

    def init(self, params: Any) -> NewtonState:
        return initial_state(params, self.observations)

    def update(
        self, updates: Any, state: Any, params: Any = None, *, value: Any, hessian: Any, **_: Any
    ) -> tuple[Any, NewtonState]:
        moved = advance(state, params, value, updates, hessian, self.unitless, self.precision)
        state = algebra_for(updates).pick(state.done, state, moved)
        return state.trial - params, state


def has_ended(state: NewtonState, limit: Any) -> Any:
    return state.done | ((state.steps > limit) & ~(state.probing & (limit > 0)))


def newton_loop(
    loss: Any, state: NewtonState, limit: Any, unitless: Any, precision: float, worthwhile: Any = lambda *_: True
) -> tuple[NewtonState, Any]:
    """In JAX: the final state, and the last loss seen. `worthwhile` takes the fits still going, and the steps."""
    optimizer = Newton(unitless=unitless, precision=precision)

    def step(carry: Any) -> Any:
        state, _, calls = carry
        value, gradient, hessian = loss(state.trial)
        resting = state._replace(done=has_ended(state, limit))
        moved: Any = optimizer.update(gradient, resting, state.trial, value=value, hessian=hessian)[1]
        return moved._replace(done=jax.numpy.where(resting.done, state.done, moved.done)), value, calls + 1

    def busy(carry: Any) -> Any:
        going = ~has_ended(carry[0], limit)
        return going.any() & worthwhile(going, carry[2])

    return jax.lax.while_loop(busy, step, (state, state.value, 0))[:2]
