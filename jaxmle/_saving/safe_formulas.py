"""A formula's terms are Python. Those in a file may use only what is listed here."""

import ast
from typing import Any

import numpy as np

from .._data.formula import MAX_LEVELS, Formula

FUNCTIONS = "C I Q abs bs cc center cr cs exp exp2 log log10 log2 poly scale standardize".split()  # noqa: SIM905
NUMPY = (  # noqa: SIM905
    "abs arccos arcsin arcsinh arctan arctan2 cbrt ceil clip cos cosh exp expm1 floor log log10 log1p log2 maximum "
    "minimum power round sign sin sinh sqrt square tan tanh where"
).split()
CONTRASTS = [
    *["Diff", "Helmert", "Poly", "Sum", "Treatment"],
    *(f"contr.{each}" for each in ["SAS", "diff", "helmert", "poly", "sum", "treatment"]),
]
_CALLED = {*FUNCTIONS, *CONTRASTS, *(f"np.{each}" for each in NUMPY)}
_VALUES = {*CONTRASTS, "np.pi", "np.e", "np.inf"}
_STATEFUL = {"Q", "bs", "cc", "center", "cr", "cs", "poly", "scale", "standardize"}
_OPERATORS = ast.Add | ast.Sub | ast.Mult | ast.Div | ast.FloorDiv | ast.Mod | ast.Pow | ast.BitAnd | ast.BitOr
_MOST_INPUTS = {"np.clip": 3, "np.round": 2, "np.where": 3}


class _Refused(Exception):
    pass


def _check(node: ast.AST, columns: set[str], quoted: bool = False) -> bool:
    """Whether it reads a column. formulaic pastes the text of a call that learns into code, so that is `quoted`."""
    match node:
        case ast.Constant(value=str(text)) if not quoted or (text.isprintable() and not set(text) & set("'\"\\")):
            return False
        case ast.Constant(value=None | int() | float()):
            return False
        case ast.Name(id=name) if name in columns:
            return True
        case ast.Name() | ast.Attribute() if ast.unparse(node) in _VALUES:
            return False
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return any([_check(each, columns, quoted) for each in items])
        case ast.UnaryOp(operand=operand):
            return _check(operand, columns, quoted)
        case ast.Compare(left=left, comparators=others):
            return any([_check(each, columns, quoted) for each in (left, *others)])
        case ast.BinOp(left=left, op=operator, right=right) if isinstance(operator, _OPERATORS):
            reads = [_check(each, columns, quoted) for each in (left, right)]
            # Python's own integers, text and lists can grow without limit.
            if not any(_is_sequence(each) for each in (left, right)) and (any(reads) or not _is_large_power(node)):
                return any(reads)
        case ast.Call(func=function, args=given, keywords=named) if (name := ast.unparse(function)) in _CALLED:
            inputs = [*given, *(each.value for each in named)]
            reads = [_check(each, columns, quoted or name in _STATEFUL) for each in inputs]
            if _is_plain_call(name, given, named) and (
                any(reads) or name == "Q" or name in CONTRASTS or _is_numpy(name)
            ):
                return any(reads) or name == "Q"
    raise _Refused(ast.unparse(node))


def _is_numpy(name: str) -> bool:
    return name.removeprefix("np.") in NUMPY and name != "abs"


def _is_sequence(node: ast.AST) -> bool:
    return isinstance(node, ast.List | ast.Tuple) or isinstance(getattr(node, "value", None), str)


def _is_large_power(node: ast.BinOp) -> bool:
    inner = [each for side in (node.left, node.right) for each in ast.walk(side)]
    exponent = list(ast.walk(node.right))
    grows = any(isinstance(each, ast.Pow) for each in inner) or any(
        isinstance(each, ast.Mult | ast.Call) for each in exponent
    )
    large = (
        sum(
            abs(each.value)
            for each in exponent
            if isinstance(each, ast.Constant) and isinstance(each.value, int | float)
        )
        > 400
    )
    return isinstance(node.op, ast.Pow) and (grows or large)


def _is_plain_call(name: str, given: list[Any], named: list[ast.keyword]) -> bool:
    if _is_numpy(name) or name == "exp2":  # a further argument is an array to write into
        return all(each.arg == "decimals" for each in named) and len(given) <= _MOST_INPUTS.get(
            name, getattr(getattr(np, name.removeprefix("np.")), "nin", 0)
        )
    sizes = (
        [*given[1:2], *(each.value for each in named if each.arg in ("df", "degree"))]
        if name in ("poly", "bs", "cr", "cs", "cc")
        else []
    )
    small = all(
        isinstance(each, ast.Constant) and isinstance(each.value, int | None) and (each.value or 0) <= MAX_LEVELS
        for each in sizes
    )
    return small and all(each.arg and not each.arg.startswith("_") for each in named)


def require_safe(formula: Formula) -> None:
    from formulaic.utils.code import sanitize_variable_names

    for factor in (each for term in formula.terms for each in term.factors if each.eval_method.value == "python"):
        columns = dict.fromkeys(formula.variables, 0)
        try:
            _check(ast.parse(sanitize_variable_names(factor.expr, columns, {}).strip(), mode="eval").body, set(columns))
        except (_Refused, SyntaxError, RecursionError) as error:
            raise ValueError(
                f"A saved formula may use only a listed set of functions and operators, and {factor.expr!r} has "
                f"{str(error)!r}. Compute that column beforehand, and fit again. docs/saving.md has the list."
            ) from None
