"""Fits of data frames by formula."""

import compileall
import json
import subprocess
import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxmle

from . import peers
from .simulate import coins, design
from .workload import Peer, Target, Workload, exported, flat_answer

# The factor comes first because statsmodels puts it there whatever the formula says.
FORMULA = "y ~ kind + x1 + x2 + x3"

COLD_JAXMLE = f"""
import sys, jaxmle, pandas
fit = jaxmle.fit("logistic", pandas.read_csv(sys.stdin), "{FORMULA}")
print(fit.summary())
print([fit.params["p"].tolist(), fit.se["p"].tolist()])
"""
COLD_STATSMODELS = f"""
import sys, pandas, statsmodels.formula.api as smf
fit = smf.logit("{FORMULA}", pandas.read_csv(sys.stdin)).fit(disp=0, tol=float(sys.argv[1]))
print(fit.summary())
print(fit.params.tolist())
"""


def numeric_frame(rng, rows, columns):
    X, eta = design(rng, rows, columns + 1)
    return pd.DataFrame({f"x{column}": X[:, column] for column in range(1, columns + 1)}), eta


def logistic_frame(rng, rows, columns):
    frame, eta = numeric_frame(rng, rows, columns)
    kind = rng.integers(3, size=rows)
    return frame.assign(kind=np.array(["a", "b", "c"])[kind], y=coins(rng, expit(eta + 0.3 * kind)))


def arranged(options, frame, by="y"):
    return frame.sort_values(by, ignore_index=True) if options.order == "sorted" else frame


def statsmodels_logit():
    import statsmodels.formula.api as smf

    return lambda tol, frame, formula: smf.logit(formula, frame).fit(disp=0, tol=tol).params.to_numpy()


def fit_each(jobs):
    return [jaxmle.fit("logistic", frame, formula) for frame, formula in jobs]


def explore(options):
    rng = options.rng()

    def job():
        frame = logistic_frame(rng, options.scaled(rng.integers(2_000, 8_001)), 10)
        numeric = [f"x{column}" for column in rng.permutation(10)[: rng.integers(2, 9)] + 1]
        optional = rng.random(3) < 0.4
        terms = ["kind"] * optional[0].item() + numeric
        terms += [f"I({numeric[0]} ** 2)"] * optional[1].item() + [":".join(numeric[:2])] * optional[2].item()
        return arranged(options, frame), "y ~ " + " + ".join(terms)

    def answer(fits):
        return tuple(np.concatenate(part) for part in zip(*map(flat_answer, fits), strict=True))

    def statsmodels():
        logit = statsmodels_logit()
        return [Peer("statsmodels", lambda tol, jobs: np.concatenate([logit(tol, *job) for job in jobs]))]

    first, *jobs = [job() for _ in range(21)]
    return Workload({"jobs": jobs}, fit_each, [Target(1, statsmodels)], answer, first_data={"jobs": [first]})


def new_process(script, csv, *arguments):
    """The numbers on the last line that the script prints."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    printed = subprocess.run(command, input=csv, stdout=subprocess.PIPE, text=True, check=True).stdout
    return np.array(json.loads(printed.splitlines()[-1]))


def compile_bytecode():
    """As pip does for every package but an editable one."""
    compileall.compile_dir(jaxmle.__path__[0], quiet=2)


def cold(options):
    compile_bytecode()
    csv = arranged(options, logistic_frame(options.rng(), options.scaled(1_000), 3)).to_csv(index=False)
    peer = Peer("statsmodels", lambda tol, csv: new_process(COLD_STATSMODELS, csv, tol))
    target = Target(0.8, lambda: [peer])
    return Workload({"csv": csv}, lambda csv: new_process(COLD_JAXMLE, csv), [target], tuple, in_process=False)


def fit_groups(frame):
    return exported("fit_many")("logistic", frame, FORMULA, by="group")


def groupby_peers():
    logit = statsmodels_logit()

    def fit(tol, frame):
        return peers.each(lambda group: logit(tol, group[1], FORMULA), frame.groupby("group"))

    def sample(frame):
        """About 100 groups, evenly spread over the sizes."""
        by_size = np.argsort(np.bincount(frame["group"]))
        step = max(1, len(by_size) // 100)
        groups = np.sort(by_size[step // 2 :: step])
        return {"frame": frame[frame["group"].isin(groups)]}, groups

    return [Peer("groupby with statsmodels", fit, sample=sample)]


def ragged(options):
    rng = options.rng()
    sizes = np.exp(rng.uniform(np.log(20), np.log(20_000), options.scaled(2_000))).round().astype(int)
    group = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    frame = logistic_frame(rng, len(group), 3).assign(group=group)
    return Workload({"frame": arranged(options, frame, "group")}, fit_groups, [Target(25, groupby_peers)])


def fit_levels(y, X):
    return jaxmle.fit("poisson", X.assign(y=y), "y ~ " + " + ".join(X.columns))


def levels(options):
    rng, rows = options.rng(), options.scaled(500_000)
    count = int(np.clip(rows // 100, 2, 1_000))
    frame, eta = numeric_frame(rng, rows, 10)
    level = rng.integers(count, size=rows)
    frame["level"] = pd.Categorical.from_codes(level, [f"L{code:03}" for code in range(count)])
    frame["y"] = rng.poisson(np.exp(0.5 * eta + rng.normal(0.5, 0.4, count)[level])).astype(float)
    frame = arranged(options, frame, "level")
    data = {"y": frame.pop("y").to_numpy(), "X": frame}
    target = Target(2, lambda: [peers.glum("poisson", fit_intercept=True, drop_first=True)])
    dense_bytes = 8 * rows * (count + 10)
    return Workload(data, fit_levels, [target], memory_limit=dense_bytes / 4)
