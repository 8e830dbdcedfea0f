"""How new rows are coded, as plain values."""

from typing import Any

from .._data.formula import Formula, FormulaCoding, parse
from .._data.matrix import MatrixCoding
from .._data.roles import Matrix, Roles
from .._data.rows import Recipe
from .safe_formulas import require_safe


def _coding_state(coding: FormulaCoding | MatrixCoding) -> dict[str, Any]:
    if isinstance(coding, MatrixCoding):
        return {"source": coding.source, "labels": coding.labels, "width": coding.width, "intercept": coding.intercept}
    formula, spec = coding.formula, coding.spec
    require_safe(formula)
    encoded = {name: state["categories"] for name, (kind, state) in spec.encoder_state.items() if "categories" in state}
    bare = [each.expr for term in formula.terms for each in term.factors if each.expr in formula.variables]
    return {
        "formula": formula.text,
        "columns": list(dict.fromkeys([*bare, *formula.variables])),  # in the order in which a dot takes them
        "names": coding.names,
        "levels": dict(coding.levels),
        "categories": {name: list(each) for name, each in encoded.items()},
        "transforms": dict(spec.transform_state),
        "drops_intercept": coding.drops_intercept,
        "needs_other_rows": coding.needs_other_rows,
    }


def _coding(state: dict[str, Any]) -> FormulaCoding | MatrixCoding:
    if "formula" not in state:
        return MatrixCoding(state["source"], state["labels"], state["width"], state["intercept"])
    from formulaic import ModelSpec
    from formulaic.parser.types import Factor

    formula = parse(state["formula"], state["columns"], state["columns"])
    require_safe(formula)
    encoded = {name: (Factor.Kind.CATEGORICAL, {"categories": each}) for name, each in state["categories"].items()}
    spec = ModelSpec(formula=formula.terms, transform_state=state["transforms"], encoder_state=encoded)
    return FormulaCoding(
        formula, spec, state["levels"], state["drops_intercept"], state["names"], (), state["needs_other_rows"]
    )


def recipe_state(recipe: Recipe) -> dict[str, Any]:
    roles = recipe.roles
    return {
        "data": {name: name if isinstance(each, Formula) else each for name, each in roles.data.items()},
        "offsets": roles.offsets,
        "infinite": roles.infinite,
        "groups": roles.groups,
        "order": roles.order,
        "predictors": {name: _coding_state(each) for name, each in recipe.codings.items()},
        "labels": recipe.labels,
        "missing": recipe.missing,
        "total": recipe.total,
        "dropped": recipe.dropped,
        "keys": recipe.keys,
    }


def recipe_of(state: dict[str, Any]) -> Recipe:
    codings = {name: _coding(each) for name, each in state["predictors"].items()}
    predictors = {
        name: each.formula if isinstance(each, FormulaCoding) else Matrix(each.source, each.labels)
        for name, each in codings.items()
    }
    roles = Roles(
        state["data"], predictors, state["offsets"], None, None, state["infinite"], state["groups"], state["order"]
    )
    return Recipe(roles, codings, state["labels"], state["missing"], state["total"], state["dropped"], state["keys"])
