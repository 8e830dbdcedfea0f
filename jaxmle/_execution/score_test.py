"""Rao's test: the score of a larger model, at a smaller fit."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._data.faults import refuse
from .._data.roles import by_parameter, predictor_source
from .._data.rows import learn_design
from .._data.screening import column_faults, design_faults
from .._inference.hypotheses import ChiSquared, chi_squared
from .._likelihood.binding import bind
from .._likelihood.density import row_shapes
from .._likelihood.problem import Problem
from .._solver.outcome import Cause, Summit, Verdict
from .._wording import choices, listing
from .expected import expected_information
from .fitted import Fitted
from .host import sums_of
from .nesting import embedded
from .row_scores import score_products
from .settings import Solved


def _enlarged(small: Fitted, predictors: Any, release: Sequence[str] | str | None) -> Problem:
    problem, (params, fixed) = small.problem, small.problem.declared
    fixed = dict(fixed or {})
    release = (
        [release]
        if isinstance(release, str)
        else list(fixed if release is None and predictors is None else release or ())
    )
    for name in release:
        if name not in fixed:
            raise ValueError(f"{listing([name])} was not in `fixed`. " + choices(name, fixed, "fixed parameters"))
    if not release and predictors is None:
        raise ValueError("There is nothing to test. Pass the larger model's `predictors`, or fit with `fixed` values.")
    rows, recipe, kept = (
        problem.rows,
        problem.recipe,
        {name: each for name, each in fixed.items() if name not in release},
    )
    if predictors is not None:
        small.require_rows("A score test of predictors")
        assert problem.table is not None
        table, designs, codings = problem.table.afresh(), dict(rows.designs), dict(recipe.codings)
        used = replace(recipe.roles, predictors={}).variables
        spare = [name for name in table.names if name not in used]
        for name, given in by_parameter(predictors, problem.model).items():
            source = predictor_source(given, table, spare)
            if any(table[each].shape[0] != recipe.total for each in source.variables):
                raise ValueError(f"The predictors of `{name}` must have the {recipe.total:,} rows of the fit's data.")
            columns = {
                each: table[each] if rows.positions is None else table[each][rows.positions]
                for each in source.variables
            }
            faults = column_faults(columns, recipe.roles)
            if not faults:
                codings[name], designs[name] = learn_design(
                    problem.model,
                    name,
                    source,
                    columns,
                    rows.count,
                    getattr(codings.get(name), "intercept", True) or isinstance(given, str),
                )
            for fault in faults or design_faults(codings[name], designs[name]):
                refuse(
                    replace(
                        fault,
                        rows=rows.position(fault.rows),
                        advice="A score test needs a finite value in every row of the fit.",
                    )
                )
        rows, recipe = rows.replace(designs=designs), replace(recipe, codings=codings)
    spaces = {
        name: each
        for name, each in (params or {}).items()
        if name not in recipe.codings and name in problem.layout.trees
    }
    return bind(problem.model, recipe, rows, row_shapes(rows.data), spaces, kept)


def score_test(small: Fitted, predictors: Any, release: Any, kind: str) -> ChiSquared:
    if kind not in ("observed", "expected", "opg"):
        raise ValueError(f"For a score test, `cov` is 'observed', 'expected' or 'opg', not {kind!r}.")
    small.without_effects("A score test")
    small.require_held("A score test")
    small.require_information("A score test")
    small.require_likelihood("A score test")
    small.require_maximum("A score test")
    if small.problem.penalty is not None:
        raise ValueError("A score test needs a fit without a penalty.")
    small.require_unchanged()
    big = _enlarged(small, predictors, release)
    big.layout.require_dense("A score test")
    if (point := embedded(small, big)) is None:
        raise ValueError(
            "The fit is not an inner point of the larger model. Its predictors must all be among the new ones, "
            "and a tested value cannot be on the boundary of its space: for that, use `jaxmle.lr_test`."
        )
    problem = big.whitened()
    free = problem.in_solver_units(point)
    _, score, hessian = sums_of(problem)(free, "hessian")
    nothing = np.zeros(1)
    at_null = Solved(problem, Verdict(Summit(free[None], *[nothing] * 7), np.array([Cause.MAXIMUM]), nothing), nothing)
    information = (
        -hessian
        if kind == "observed"
        else score_products(at_null)
        if kind == "opg"
        else expected_information(big, at_null)
    )
    diagonal = np.abs(information.diagonal())
    # A log or logit that the fit left at its limit takes no part.
    unit = (
        np.where(
            (diagonal > 1e-300)
            & ~(
                (problem.layout.unitless | problem.layout.logged)
                & (diagonal < 1e-8)
                & (np.abs(score) < 1e-8)
                & (small.status != "converged")
            ),
            diagonal,
            np.inf,
        )
        ** -0.5
    )
    values, vectors = np.linalg.eigh(information * unit * unit[:, None])
    firm = values > (1e-12 if small.status == "converged" else 1e-9)
    if (
        values[0] < -1e-8
        or (np.abs(score * unit @ vectors)[~firm] > 1e-4).any()
        or (score[diagonal <= 1e-300] != 0).any()
    ):
        raise ValueError(
            'At this fit the larger model\'s information is not positive definite. Pass cov="expected" or "opg".'
        )
    df = int(firm.sum()) - int(small.root.any(axis=0).sum())
    if df < 1:
        raise ValueError("The larger model adds nothing that these data can determine.")
    return chi_squared(((score * unit @ vectors)[firm] ** 2 / values[firm]).sum(), df)
