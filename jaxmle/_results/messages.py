"""The verdict in words: the parameters concerned, the likely cause and the next step."""

from collections.abc import Sequence

import numpy as np

from .._solver.outcome import Cause
from .._wording import counted, listing


class FitWarning(UserWarning):
    """A fit did not end at a checked maximum. Its `message` says why."""


_GO_ON = "The estimates in `params` are only where the search stopped."

QUADRATURE = (
    " This model integrates numerically, which can fail at a kink or an edge that a parameter moves, at a sharp pole, "
    "and in a very heavy tail."
)
_TEMPLATES = {
    Cause.MAXIMUM: "Converged in {steps}: the score is zero and the information is positive definite.",
    Cause.DIFFERENCED: (
        "Converged in {steps}. The automatic second derivatives disagreed with differences of the score, "
        "so the information and the errors come from those differences."
    ),
    Cause.AT_KINK: (
        "Converged in {steps}, at a kink. The observed information does not exist there, so for the parameters "
        "that move the kink it is estimated by the variance of the rows' scores."
    ),
    Cause.UNBOUNDED: (
        "Unbounded: the log-likelihood grows without limit{limits}, so there is no maximum and there are no "
        "errors. Usually the model fits some rows exactly, or a threshold meets an observation. "
        "Fix or bound {names}, simplify the model, or try other starts."
    ),
    Cause.SEPARATED: (
        "Separation: the log-likelihood keeps rising{limits}, so there is no finite estimate of {names}. "
        "The predictors give some rows' outcome with certainty, as when a level has only one outcome or only "
        'zero counts. For finite estimates in a binary, binomial or Poisson model, pass penalty="firth"; or else '
        "a ridge as `penalty`, or merge or drop that level or predictor. Other estimates hold for the remaining rows."
    ),
    Cause.AT_LIMIT: (
        "Boundary: the log-likelihood is highest at the edge of the parameter space{limits}, so there is no "
        "standard error for {names}. The data favour the simpler model at that limit: fit it, or fix the "
        "parameter. Other estimates are those at the limit."
    ),
    Cause.AT_EDGE: (
        "Boundary: the log-likelihood is highest at the edge of the support{limits}, where its slope is not "
        "zero, so curvature gives no standard error for {names}. Usually that edge is the smallest or largest "
        "observation. Other errors treat it as known."
    ),
    Cause.FLAT: (
        "Not identified: the log-likelihood is flat in a direction that moves {names}, so the data cannot "
        "determine them. Usually predictors are collinear, a level has no rows, or parameters enter only in "
        "combination or not at all. Drop or fix one of them. Other estimates and their errors hold."
    ),
    Cause.OUT_OF_STEPS: (
        "Not converged: after {steps} the score is not yet zero in {names}. Raise `max_steps`, or start "
        "closer with `params`. " + _GO_ON
    ),
    Cause.STALLED: (
        "Not converged: after {steps} no further step helped, but the score is not zero in {names}. The "
        "log-density may have a kink or a jump there, or lose digits; with an optimizer of your own, try a "
        "smaller step size or the default. " + _GO_ON
    ),
    Cause.SADDLE: (
        "Not converged: the score is zero, but this is a saddle point or a minimum in {names}. "
        "Start elsewhere, away from any symmetry between parameters. " + _GO_ON
    ),
    Cause.BLOCKED: (
        "Not converged: the search ran into a region where the log-density is not finite, whose edge depends "
        "on {names}. There may be no maximum inside it. In a model of your own, declare each parameter's range, "
        "and take logs without rounding a probability to 0 or 1, as `jaxmle.special.log_sigmoid` does. " + _GO_ON
    ),
    Cause.ROUGH: (
        "Not converged: the score is zero, but it does not change smoothly in {names}, so there is no "
        "curvature to check or to give errors. The log-density may have a kink or a jump there, or lose digits. "
        + _GO_ON
    ),
    Cause.INEXACT: (
        "Not converged: even at its finest, the model's numerical integral still changes when it is refined. The "
        "function may have a kink, several peaks or a very narrow one. " + _GO_ON
    ),
    Cause.UNCHECKED: (
        "Not converged: the score is zero, but the information is too ill-conditioned to check without forming it. "
        "Centre the predictors, or add a ridge as `penalty`. " + _GO_ON
    ),
}


def describe(cause: int, steps: float, names: Sequence[str], values: np.ndarray, maxima: int) -> str:
    """`names` and `values` are those of the entries concerned."""
    known = [(name, value) for name, value in zip(names, values, strict=True) if not np.isnan(value)]
    moves = [f"{listing([name])} goes to {value:.10g}" for name, value in known[:8]]
    limits = f" as {', '.join(moves)}{' and so on' * (len(known) > 8)}" if moves else ""
    steps_taken = counted(max(steps - 1, 0), "step")
    others = f" The starts reached {maxima} different maxima, and this is the best." if maxima > 1 else ""
    return _TEMPLATES[Cause(cause)].format(steps=steps_taken, names=listing(names, most=40), limits=limits) + others
