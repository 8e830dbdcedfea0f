"""The step that lowers a quadratic model most within a given length (Moré and Sorensen's iteration)."""

from typing import Any, NamedTuple

from .algebra import OnHost


class _Search(NamedTuple):
    damping: Any
    low: Any
    high: Any
    step: Any
    length: Any
    tries: Any
    settled: Any


def bounded_step(
    ops: OnHost, gradient: Any, hessian: Any, filler: Any, metric: Any, radius: Any, root: Any, skip: Any
) -> tuple[Any, Any]:
    """The step, and whether the radius left it whole. Lengths are √Σ metric·step².

    `root` is the inverse root of hessian + diag(filler). Fits marked `skip` are not searched.
    """
    xp, pick = ops.xp, ops.pick

    def solve(root: Any, damping: Any) -> tuple[Any, Any, Any]:
        step = -ops.times(root, ops.dot(root, gradient))
        length = xp.sqrt(ops.dot(metric * step, step))
        change = ops.dot(root, metric * step)
        return step, length, damping + length**2 / ops.dot(change, change) * (length / (0.95 * radius) - 1)

    def narrow(search: _Search) -> _Search:
        inside = (search.low < search.damping) & (search.damping < search.high)
        damping = pick(inside, search.damping, xp.sqrt(search.low * search.high))
        step, length, proposal = solve(ops.inverse_root(hessian, filler + damping * metric), damping)
        fits = length <= 1.1 * radius
        low, high = pick(fits, (search.low, damping), (damping, search.high))
        step, length = pick(fits, (step, length), (search.step, search.length))
        settled = (fits & (length >= 0.7 * radius)) | ~(high > 1.1 * low) | (search.tries >= 30)
        return _Search(proposal, low, high, step, length, search.tries + 1, settled)

    step, length, proposal = solve(root, 0.0)
    whole = length <= 1.1 * radius

    def search() -> tuple[Any, Any]:
        # With this much damping the matrix is definite and the step is short enough.
        slope = xp.sqrt(ops.dot(gradient / metric, gradient))
        reach = ops.dot(xp.abs(hessian), 1 / xp.sqrt(metric))
        high = slope / radius + xp.sqrt(ops.dot(reach / metric, reach))
        low, safe = pick(xp.isfinite(proposal), 1e-20, 1e-13), -gradient / (metric * high)
        found = ops.repeat(narrow, _Search(proposal, low, high, safe, slope / high, xp.zeros_like(high), whole | skip))
        return found.step, found.length < 0.7 * radius

    return ops.only_if(~whole & ~skip, search, (step, whole))
