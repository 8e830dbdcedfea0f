"""What a saved `Fit` or `Fits` holds."""

from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np

from .._data.rows import Tally
from .._execution.fitted import Fitted
from .._execution.kept import KeptBatch
from .._execution.lean_fitted import fitted_of
from .._execution.outcomes import Outcomes
from .._execution.settings import Settings, Solved
from .._inference.estimates import Estimates
from .._likelihood.elsewhere import NO_ROWS, Elsewhere, traced_now
from .._likelihood.problem import Problem
from .._solver.outcome import Cause, Doubts, Summit, Verdict
from . import archive
from .models import behaviour, mismatch, model_and_layout, origin_of, parameters_state
from .recipes import recipe_of, recipe_state

_OUTCOMES = ("values", "errors", "loglik", "nobs", "steps", "maxima")


def _release() -> str:
    try:
        return version("jaxmle")
    except PackageNotFoundError:
        return "unknown"


def _problem_state(problem: Problem, point: np.ndarray) -> dict[str, Any]:
    rows, origin = problem.rows, origin_of(problem.model)
    assert isinstance(rows, Tally) and isinstance(problem, Elsewhere)
    return {
        "name": problem.model.name,
        "origin": origin,
        "is_joint": not problem.model.spaces,
        "behaviour": None if origin else behaviour(problem, point),
        "parameters": parameters_state(problem.layout),
        "products": dict(problem.layout.products),
        "recipe": recipe_state(problem.recipe),
        "data": dict(rows.data),
        "rows": {
            "count": rows.count,
            "observations": rows.observations,
            "weight": rows.weight,
            "checksum": rows.checksum,
        },
        "weights": [rows.frequencies, rows.sampling],
        "penalty": problem.penalty,
        "facts": list(problem.facts or ()),
    }


def _problem(state: Mapping[str, Any], given: Any, params: Any) -> Problem:
    recipe = recipe_of(state["recipe"])
    model, layout = model_and_layout(state, recipe, given, params)
    offsets = dict.fromkeys(recipe.roles.offsets, np.zeros(0))
    frequencies, sampling = state["weights"]
    rows = Tally(
        data=state["data"], offsets=offsets, frequencies=frequencies, sampling=sampling, lack=NO_ROWS, **state["rows"]
    )
    return traced_now(Elsewhere.of(model, recipe, rows, layout, state["penalty"], state["facts"]))


def _require_same_model(state: Mapping[str, Any], problem: Problem, point: np.ndarray, given: Any) -> None:
    if state["is_joint"] or (state["origin"] and given is None):
        return
    saved = state["behaviour"] if state["origin"] is None else behaviour(_problem(state, None, None), point)
    own = behaviour(problem, point)
    for name, values in saved.items():
        if name not in own or own[name].shape != values.shape or not np.allclose(own[name], values, 1e-7, 1e-9, True):
            raise mismatch(problem.model, f"its `{name}` gives other values")


def save_fit(path: Any, fitted: Fitted, nobs: float | None) -> None:
    """Of a fit that is detached from its rows."""
    solved, verdict = fitted.solved, fitted.solved.verdict
    content = {
        "problem": _problem_state(fitted.problem, solved.point),
        "cause": Cause(verdict.cause[0]).name,
        "summit": verdict.summit._asdict(),
        "root": verdict.root,
        "doubts": verdict.doubts and verdict.doubts._asdict(),
        "transform": solved.problem.transform,
        "history": solved.history,
        "maxima": solved.maxima,
        "penalty": solved.penalty,
        "nobs": nobs,
        "kept": fitted.kept,
    }
    archive.write(path, {"fit": content}, _release())


def _first_point(batch: KeptBatch) -> np.ndarray:
    return batch.outcomes.points(batch.layout, np.array([np.isfinite(batch.outcomes.values).all(axis=1).argmax()]))[0][
        0
    ]


def save_fits(path: Any, batch: KeptBatch, keys: Any) -> None:
    outcomes = batch.outcomes
    content = {
        "problem": _problem_state(batch.problem, _first_point(batch)),
        "keys": keys,
        "is_stacked": batch.is_stacked,
        "causes": [each.name for each in Cause],
        "cause": outcomes.cause,
        "judged": [[fits, found._asdict()] for fits, found in outcomes.judged],
        **{name: getattr(outcomes, name) for name in _OUTCOMES},
    }
    archive.write(path, {"fits": content}, _release())


def load_file(path: Any, model: Any, params: Any) -> tuple[Fitted | KeptBatch, Any]:
    """A fit and its `nobs`, or a batch and its keys."""
    content = archive.read(path)
    try:
        ((kind, state),) = content.items()
        problem = _problem(state["problem"], model, params)
        found, extra, point = {"fit": _fit, "fits": _fits}[kind](state, problem)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise archive.damaged(path, f"{type(error).__name__}: {error}") from error
    _require_same_model(state["problem"], problem, point, model)
    return found, extra


def _fit(state: Mapping[str, Any], problem: Problem) -> tuple[Fitted, Any, np.ndarray]:
    cause, doubts = np.array([Cause[state["cause"]]]), state["doubts"] and Doubts(**state["doubts"])
    verdict = Verdict(Summit(**state["summit"]), cause, state["root"], doubts)
    solved = Solved(
        problem.replace(transform=state["transform"]),
        verdict,
        state["history"],
        state["maxima"],
        None,
        state["penalty"],
    )
    fitted = fitted_of(problem, solved, Settings())
    fitted.kept = dict(state["kept"])
    return fitted, state["nobs"], solved.point


def _fits(state: Mapping[str, Any], problem: Problem) -> tuple[KeptBatch, Any, np.ndarray]:
    cause = np.array([Cause[name] for name in state["causes"]], np.int8)[state["cause"]]
    judged = [(fits, Estimates(**found)) for fits, found in state["judged"]]
    outcomes = Outcomes(cause=cause, judged=judged, **{name: state[name] for name in _OUTCOMES})
    batch = KeptBatch(problem, outcomes, state["is_stacked"])
    return batch, state["keys"], _first_point(batch)
