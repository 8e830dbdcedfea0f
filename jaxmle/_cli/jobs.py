"""What each command does with its options."""

import os
import re
import runpy
import sys
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .. import _api as jaxmle
from .._inference.prediction import outcome_names
from .._likelihood.parameters import as_model
from .._wording import choices, counted, listing, unknown
from . import output
from .files import FileOptions, read_file
from .process import NOT_CONVERGED, tell, users_files

Options = Mapping[str, Any]
_SPACES = {"real": jaxmle.real, "positive": jaxmle.positive, "unit_interval": jaxmle.unit_interval}


def _model(name: str) -> Any:
    path, _, attribute = name.rpartition(":")
    if not path.endswith(".py"):
        if name.endswith(".py"):
            raise ValueError(f"Say which model in that file, as in {name}:my_model.")
        return jaxmle.get_model(name)
    users_files.add(path)
    sys.path.insert(0, str(Path(path).resolve().parent))  # as when it is run
    found = runpy.run_path(path)
    if not callable(found.get(attribute)):
        known = [key for key, each in found.items() if callable(each) and not key.startswith("_")]
        raise ValueError(f"{path} has no model {listing([attribute])}. " + choices(attribute, known, "functions"))
    return found[attribute]


def _pairs(option: str, given: Iterable[str] | None, convert: Any = str) -> dict[str, Any]:
    found = {}
    for text in given or ():
        name, _, value = text.rpartition("=")
        try:
            found[name.strip()] = convert(value.strip())
        except ValueError:
            name = ""
        if not name.strip():
            raise ValueError(f"{option} takes NAME=VALUE, not {text!r}. See `jaxmle fit --help`.")
    return found


def _start(text: str) -> Any:
    if (call := re.fullmatch(r"(\w+)(?:\((.*)\))?", text)) and call[1] in _SPACES:
        return _SPACES[call[1]](float(call[2]) if call[2] else None)
    return float(text)


def _limit(text: str | None) -> Any:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _composed(options: Options) -> dict[str, Any]:
    """Accents are compared as one character each, as the file's names are."""

    def composed(value: Any) -> Any:
        return (
            unicodedata.normalize("NFC", value)
            if isinstance(value, str)
            else [*map(composed, value)]
            if isinstance(value, list)
            else value
        )

    return {name: each if name in ("file", "model") else composed(each) for name, each in options.items()}


def _table(options: Options, kinds: Mapping[str, Any]) -> Any:
    given = {name: options[name] for name in ("separator", "skip", "decimal", "thousands", "encoding", "sheet")}
    table = read_file(
        options["file"], FileOptions(**given, kinds={**kinds, **dict.fromkeys(options["labels"] or (), "labels")})
    )
    for name in (name for name in options["labels"] or () if name not in table):
        raise unknown("column", name, table)
    return table


def _in_c(formulas: Iterable[str]) -> list[str]:
    return [
        quoted or bare.strip()
        for text in formulas
        for quoted, bare in re.findall(r"\bC\(\s*(?:`([^`]*)`|([^,()]*))", text)
    ]


def _require_writable(options: Options) -> None:
    inputs = [options["file"], options["model"].rpartition(":")[0]]
    for path in (each for each in (options["save"], options["plot"]) if each is not None):
        if any(os.path.exists(each) and path.exists() and path.samefile(each) for each in inputs):
            raise ValueError(
                f"{str(path)!r} is an input of this command, and would be written over. Choose another name."
            )
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"{str(path)!r} must be a file in a folder that exists.")
    if options["plot"] is not None:
        if (
            options["by"]
            or options["plot"] == options["save"]
            or options["plot"].suffix.lower() not in (".png", ".svg", ".pdf")
        ):
            raise ValueError("--plot draws a single fit, so not with --by, into a .png, .svg or .pdf file of its own.")
        try:
            import matplotlib
        except ImportError:
            raise ImportError("--plot needs matplotlib. Install it, or the `plot` extra.") from None
        matplotlib.use("agg")


def _wrapped(model: Any, options: Options) -> Any:
    if any(options[name] is not None for name in ("event", "lower", "upper")):
        model = jaxmle.censored(model, options["event"], _limit(options["lower"]), _limit(options["upper"]))
    return jaxmle.random_intercept(model, options["random_intercept"]) if options["random_intercept"] else model


def run_fit(options: Options) -> int:
    options = _composed(options)
    _require_writable(options)
    params, fixed = _pairs("--param", options["param"], _start), _pairs("--fixed", options["fixed"], float)
    model = _model(options["model"])
    if not (isinstance(model, jaxmle.Model) or params):
        raise ValueError("A plain function needs its parameters, as in --param mu=0 --param 'sigma=positive(1)'.")
    model, formula = as_model(_wrapped(model, options), params, fixed), options["formula"]
    predictors = {next(iter(model.spaces)): formula} if "~" in formula else {}
    for text in options["also"] or ():
        name, tilde, terms = text.partition("~")
        name = name.strip(" =:")
        if not (name and tilde) or name in predictors:
            raise ValueError(f"--formula takes another parameter and its terms, such as 'sigma ~ age', not {text!r}.")
        predictors[name] = "~" + terms
    groups = [*(options["by"] or ()), *(options["cluster"] or ()), options["random_intercept"]]
    table = _table(options, dict.fromkeys([*groups, *_in_c(predictors.values())], "groups"))
    arguments = {name: options[name] for name in ("freq_weights", "sampling_weights", "offset", "missing")}
    arguments |= {"params": params, "fixed": fixed, "penalty": "firth" if options["firth"] else None}
    arguments |= {
        "columns": _pairs("--column", options["column"]),
        "response": None if "~" in formula else formula.strip(" `"),
    }
    if options["by"]:
        result: Any = jaxmle.fit_many(model, table, predictors, by=options["by"], **arguments)
    else:
        result = jaxmle.fit(model, table, predictors, **arguments)
    if dropped := result._problem.recipe.dropped:
        tell("Note", f"{counted(dropped, 'row')} with missing values left out.")
    cluster = options["cluster"] and (options["cluster"] if len(options["cluster"]) > 1 else options["cluster"][0])
    output.show_fit(result, options["format"], options["level"], options["cov"], cluster or None, options["profile"])
    if options["save"] is not None:
        result.save(options["save"])
    if options["plot"] is not None and result.status not in ("not_converged", "unbounded"):
        result.plot().figure.savefig(options["plot"], dpi=150)
    return 0 if np.all(result.converged) else NOT_CONVERGED


def run_predict(options: Options) -> None:
    options = _composed(options)
    fit = jaxmle.load(options["saved"], options["model"] and _model(options["model"]))
    problem, kind, q = fit._problem, options["kind"], options["q"]
    kind, q = "quantile" if q and kind == "mean" else kind, q[0] if q and len(q) == 1 else q or None
    levels = {
        name: each for coding in problem.recipe.codings.values() for name, each in getattr(coding, "levels", {}).items()
    }
    for keys in (fit._keys if isinstance(fit, jaxmle.Fits) else None, problem.recipe.keys):
        levels |= {} if keys is None else {name: keys.get_level_values(name) for name in keys.names}
    table = _table(
        options,
        {name: "labels" if "NA" in each else "text" for name, each in levels.items() if each.inferred_type == "string"},
    )
    if table.empty_rows:
        tell("Note", f"{counted(table.empty_rows, 'row')} of empty cells got no prediction.")
    band = {"interval": options["interval"], "level": options["level"]} if options["interval"] else {}
    if band and isinstance(fit, jaxmle.Fits):
        raise ValueError("--interval takes a single fit, not those of --by.")
    try:
        found = fit.predict(table, kind, q=q, offset=options["offset"], **band)
    except ValueError as error:
        raise ValueError(str(error).replace('pass missing="drop"', "fit with --missing drop")) from None
    if isinstance(found, np.ndarray):
        found = found.reshape(len(found), -1)
        names = [kind] if found.shape[1] == 1 else outcome_names(problem, kind, q, found.shape[1])
        found = pd.DataFrame(found, columns=pd.Index(names))
    output.show_rows(found, options["format"])


def list_models() -> None:
    found = [jaxmle.get_model(name) for name in jaxmle.list_models()]
    for model in found:
        parameters = ", ".join(
            f"{name} ({space.link.name})" if space.elementwise else name for name, space in model.spaces.items()
        )
        data = "".join(f"; needs the column `{name}`" for name in list(model.data_arguments)[1:])
        print(f"{model.name:{max(len(each.name) for each in found)}}  {parameters}{data}")
