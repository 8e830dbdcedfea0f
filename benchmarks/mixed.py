"""A logistic regression with a random intercept, beside R's glmmTMB and lme4."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxmle

from .measure import CORES
from .workload import Peer, Skipped, Target, Workload

COLUMNS = [f"x{at}" for at in range(5)]
FORMULA = "y ~ " + " + ".join(COLUMNS)
# Each gives the coefficients and the standard deviation. Neither computes errors.
CALLS = {
    "glmmTMB": """m <- glmmTMB(f, d, binomial, se = FALSE, control = glmmTMBControl(
        optCtrl = list(rel.tol = max(tol / 1e4, 1e-15)), parallel = cores))
        c(fixef(m)$cond, attr(VarCorr(m)$cond$g, "stddev"))""",
    "lme4": """m <- glmer(f, d, binomial, control = glmerControl(optimizer = "nloptwrap", calc.derivs = FALSE,
        tolPwrss = 1e-11, optCtrl = list(xtol_abs = tol / 1e3, xtol_rel = 0, ftol_abs = 0)))
        c(fixef(m), attr(VarCorr(m)$g, "stddev"))""",
}


def in_r(package, table):
    """R stays open with the data read and standardized, so only the fit is timed."""
    folder, centre, scale = tempfile.TemporaryDirectory(), table[COLUMNS].mean(), table[COLUMNS].std()
    table.assign(**(table[COLUMNS] - centre) / scale).to_csv(path := Path(folder.name, "data.csv"), index=False)
    script = f"""suppressMessages(library({package})); cores <- {CORES}
        d <- read.csv("{path.as_posix()}"); d$g <- factor(d$g); f <- {FORMULA} + (1 | g)
        input <- file("stdin", "r"); cat("ready\\n")
        while (length(tol <- as.numeric(readLines(input, 1))))
            cat(sprintf("%.17g", suppressWarnings({{ {CALLS[package]} }})), "\\n")"""
    Path(folder.name, "peer.R").write_text(script)
    r = subprocess.Popen(
        ["Rscript", Path(folder.name, "peer.R")], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    if not r.stdout.readline():
        raise Skipped(f"R has no {package}")

    def fit(tol, **_):
        try:
            print(tol, file=r.stdin, flush=True)
            intercept, *slopes, sd = map(float, r.stdout.readline().split())
        except BaseException:  # out of time, and R would go on using the cores
            r.kill()
            with contextlib.suppress(BrokenPipeError):
                r.stdin.close()
            raise
        return np.array([intercept - slopes @ (centre / scale), *(slopes / scale), sd])

    return Peer(package, fit)


def mixed(options):
    if options.peers and not shutil.which("Rscript"):
        raise Skipped("R is not installed; on Debian, install r-cran-glmmtmb and r-cran-lme4")
    rng, rows, groups = options.rng(), options.scaled(100_000), options.scaled(5_000)
    standard, g = rng.normal(size=(rows, 5)) + rng.normal(size=(rows, 1)), rng.integers(groups, size=rows)
    y = rng.binomial(1, expit(standard @ rng.normal(0, 0.3, 5) - 0.5 + rng.normal(size=groups)[g]))
    predictors = dict(zip(COLUMNS, ((standard + 1) * np.geomspace(0.1, 100, 5)).T, strict=True))
    table = pd.DataFrame(options.arranged(g, y=y, g=g, **predictors))

    def fit(table):
        return jaxmle.fit(jaxmle.random_intercept("logistic", "g", points=1), table, FORMULA)

    return Workload({"table": table}, fit, [Target(10, lambda: [in_r(package, table) for package in CALLS])])
