"""A logistic regression on unusual inputs and through each interface, at sizes that nothing was tuned to."""

import io
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy.special import expit

import jaxmle

from . import formulas, logistic, peers
from .many import fit_logistic
from .simulate import coins, design, logistic_data
from .workload import Peer, Target, Workload, flat_answer

SIZES = {"small": (3_073, 7), "large": (311_297, 14)}  # each is one row more than some whole blocks


def data_of(options, size, shift=0.0, change=lambda X: X):
    rng, (rows, columns) = options.rng(), SIZES[size]
    X, eta = design(rng, options.scaled(rows), columns)
    return {"y": coins(rng, expit(eta + shift)), "X": change(X)}


def in_float64(peer):
    """In float32 no peer agrees."""
    return replace(peer, fit=lambda tol, y, X: peer.fit(tol, y=y, X=np.asarray(X, float)))


def arrays(data):
    return Workload(data, logistic.fit, [Target(1, lambda: [*map(in_float64, logistic.package_peers())])])


def sorted_rows(options, size):
    data = data_of(options, size)
    return arrays({name: each[np.lexsort((data["X"][:, 1], data["y"]))] for name, each in data.items()})


def weights(options, size):
    data = data_of(options, size)
    data["w"] = options.rng().integers(1, 9, len(data["y"]))

    def weighted():
        from glum import GeneralizedLinearRegressor as Glum
        from sklearn.linear_model import LogisticRegression

        def glum(tol, y, X, w):
            return (
                Glum(family="binomial", alpha=0, solver="irls-ls", fit_intercept=False, gradient_tol=tol)
                .fit(X, y, w)
                .coef_
            )

        def scikit(tol, y, X, w):
            return (
                LogisticRegression(alpha=0, solver="newton-cholesky", tol=tol, fit_intercept=False)
                .fit(X, y, w)
                .coef_[0]
            )

        return [Peer("glum", glum), Peer("scikit-learn newton-cholesky", scikit)]

    return Workload(data, lambda y, X, w: logistic.fit(y, X, freq_weights=w), [Target(1, weighted)])


def table_of(options, size):
    rows, columns = SIZES[size]
    table = formulas.logistic_frame(options.rng(), options.scaled(rows), columns - 3)
    return table, "y ~ kind + " + " + ".join(table.columns[:-2])


def frame(convert, options, size):
    table, formula = table_of(options, size)

    def by_formula():
        from glum import GeneralizedLinearRegressor as Glum

        def glum(tol, given):
            made = Glum(
                family="binomial", alpha=0, solver="irls-ls", gradient_tol=tol, formula=formula, drop_first=True
            ).fit(table)
            return np.r_[made.intercept_, made.coef_]

        logit = formulas.statsmodels_logit()
        return [Peer("glum", glum), Peer("statsmodels", lambda tol, given: logit(tol, table, formula))]

    return Workload(
        {"given": convert(table)}, lambda given: jaxmle.fit("logistic", given, formula), [Target(1, by_formula)]
    )


def on_polars(table):
    import polars

    return polars.from_pandas(table)


def on_dask(table):
    import dask.dataframe

    return dask.dataframe.from_pandas(table, npartitions=4)


def solve(options, size):
    data, jitted = data_of(options, size), jax.jit(lambda y, X: jaxmle.solve("logistic", y, X, intercept=False))

    def fit(y, X):
        with jax.enable_x64(True):
            return jax.device_get(jitted(y, X))

    errors = flat_answer(logistic.fit(**data))[1]
    return Workload(data, fit, [Target(1, logistic.optax_peers)], lambda found: (found.params["p"], errors))


def estimator(options, size):
    from jaxmle.sklearn import MLEClassifier

    target = Target(1, lambda: peers.scikit_learn("LogisticRegression", alpha=0))
    return Workload(data_of(options, size), lambda y, X: MLEClassifier().fit(X[:, 1:], y).result_, [target])


def many(options, size):
    shape = {"small": (37, 83, 3), "large": (1_201, 1_025, 9)}[size]
    peer = peers.looped(logistic.statsmodels_peer(), ("y", "X"), 300)
    target = Target(1, lambda: [peer, *logistic.optax_peers()])
    return Workload(logistic_data(options, *shape), fit_logistic, [target])


def command(options, size):
    formulas.compile_bytecode()
    (table, formula), folder = table_of(options, size), tempfile.TemporaryDirectory()
    table.to_csv(path := Path(folder.name, "data.csv"), index=False)
    script = formulas.COLD_STATSMODELS.replace(formulas.FORMULA, formula).replace("sys.stdin", repr(str(path)))

    def fit(_=folder):
        arguments = [sys.executable, "-m", "jaxmle", "fit", "logistic", path, formula, "--format", "csv"]
        return pd.read_csv(io.BytesIO(subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout))

    target = Target(1, lambda: [Peer("a statsmodels script", lambda tol: formulas.new_process(script, "", tol))])
    return Workload({}, fit, [target], lambda found: (found.estimate.to_numpy(), found.se.to_numpy()), in_process=False)


ROWS = {
    "float32": lambda options, size: arrays(data_of(options, size, change=lambda X: X.astype(np.float32))),
    "integer": lambda options, size: arrays(data_of(options, size, change=lambda X: np.round(10 * X).astype(np.int32))),
    "column-major": lambda options, size: arrays(data_of(options, size, change=np.asfortranarray)),
    "sorted": sorted_rows,
    "rare": lambda options, size: arrays(data_of(options, size, {"small": -4.5, "large": -7.5}[size])),
    "weights": weights,
    "pandas": partial(frame, pd.DataFrame),
    "polars": partial(frame, on_polars),
    "dask": partial(frame, on_dask),
    "fit_many": many,
    "solve": solve,
    "scikit-learn": estimator,
    "command": command,
}
