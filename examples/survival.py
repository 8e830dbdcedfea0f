"""Censored survival: a Weibull regression for a trial that ends before most patients have died.

The data are simulated, so the true values are known.
"""

import numpy as np
import pandas as pd

import jaxmle

rng, n = np.random.default_rng(1), 600
trial = pd.DataFrame({"arm": rng.choice(["control", "drug"], n), "age": rng.uniform(45, 80, n).round()})
life = np.exp(5.5 + 0.4 * (trial.arm == "drug") - 0.03 * trial.age) * rng.weibull(1.4, n)
follow_up = rng.uniform(12, 48, n)
trial = trial.assign(months=np.minimum(life, follow_up), died=life <= follow_up)

fit = jaxmle.fit(jaxmle.censored("weibull", event="died"), trial, "months ~ arm + age")
print(fit.summary(cov="sandwich"))
print(fit.profile_interval())

# The scale has a log link, so the exponential of a coefficient multiplies survival time.
ratio = fit.ratios().loc["scale:arm[T.drug]", ["estimate", "lower", "upper"]]
print("\nThe drug multiplies survival time by {:.2f} (95% interval {:.2f} to {:.2f}).".format(*ratio))
assert ratio["lower"] < np.exp(0.4) < ratio["upper"]

# Predictions are of the whole lifetime, not of the part that a trial would see.
new = pd.DataFrame({"arm": ["control", "drug"], "age": 65})
print(new.assign(mean=fit.predict(new), median=fit.predict(new, "quantile", q=0.5)).round(1).to_string(index=False))
