"""Any optax optimizer in the place of Newton's method."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .algebra import algebra_for


class Descent(NamedTuple):
    point: Any
    state: Any
    steps: Any
    failed: Any  # a step led to a point where the loss is not finite, and was undone


def begin(optimizer: Any, point: Any) -> Descent:
    return Descent(point, optimizer.init(point), jnp.zeros(()), jnp.zeros((), bool))


def descend(
    optimizer: Any, loss: Callable[..., list[Any]], descent: Descent, steps: int, limit: Any
) -> tuple[Descent, Any]:
    """Up to `steps` more steps, `limit` in all, and the loss after each. `loss` takes a point, an order and a step."""
    import optax

    optimizer = optax.with_extra_args_support(optimizer)

    def step(carry: Any, at: Any) -> Any:
        now, value, gradient = carry
        value_fn = _value_fn(lambda point, order: loss(point, order, at))
        hessian = loss(now.point, "hessian", at)[2]  # the compiler drops it unless the optimizer reads it
        updates, state = optimizer.update(
            gradient, now.state, now.point, value=value, grad=gradient, hessian=hessian, value_fn=value_fn
        )
        point = now.point + updates
        after = loss(point, "score", at + 1)
        going = ~now.failed & (now.steps < limit)
        finite = jnp.isfinite(after[0] + after[1].sum())
        moved, stayed = (Descent(point, state, now.steps + 1, now.failed), *after), carry
        now, value, gradient = algebra_for(point).pick(going & finite, moved, stayed)
        return (now._replace(failed=now.failed | (going & ~finite)), value, gradient), value

    (descent, _, _), values = jax.lax.scan(step, (descent, *loss(descent.point, "score", 0)), jnp.arange(steps))
    return descent, values


def _value_fn(loss: Callable[[Any, Any], list[Any]]) -> Callable[..., Any]:
    # optax passes every extra argument on to `value_fn`, and its line search accepts -inf.
    def value_fn(point: Any, hessian: Any = None) -> Any:
        value = value_with_slope(point)
        return jnp.where(jnp.isfinite(value), value, jnp.inf)

    @jax.custom_jvp
    def value_with_slope(point: Any) -> Any:
        return loss(point, "value")[0]

    @value_with_slope.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        value, gradient = loss(primals[0], "score")
        return value, gradient @ tangents[0]

    return value_fn


def descend_fully(
    optimizer: Any, loss: Callable[..., list[Any]], start: Any, count: Any, limit: Any, skipped: Any
) -> Any:
    """In JAX: where it ends, after how many steps, and whether it stopped by itself."""

    def some_steps(carry: Any) -> Any:
        descent, values = descend(optimizer, loss, carry[0], 10, limit)
        (_, gradient, hessian), gain = loss(descent.point, "hessian", 0), carry[1] - values[-1]
        return (
            descent,
            values[-1],
            descent.failed | (gain == 0 if hessian is None else arrived(gradient, hessian, count, gain)),
        )

    going = lambda carry: ~carry[2] & (carry[0].steps < limit)  # noqa: E731
    descent, _, done = jax.lax.while_loop(going, some_steps, (begin(optimizer, start), jnp.inf, skipped))
    return descent.point, descent.steps, done


def arrived(gradient: Any, hessian: Any, count: Any, gain: Any) -> Any:
    """Whether to stop after some steps that gained `gain`: at a maximum, or no longer moving."""
    ops = algebra_for(gradient)
    whitened = ops.dot(ops.inverse_root(hessian, 1e-12 * abs(ops.diagonal(hessian)) + 1e-300), gradient)
    return (count * ops.dot(whitened, whitened) < 1e-13) | (gain == 0)
