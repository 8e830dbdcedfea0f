"""Testing thousands of genes for a difference between two conditions, with one negative-binomial fit each.

The counts are simulated, so it is known which genes differ.
"""

import warnings

import numpy as np
import pandas as pd

import jaxmle

rng, genes = np.random.default_rng(0), 5_000
samples = pd.DataFrame({"treated": np.arange(80) % 2, "log_depth": rng.normal(0, 0.3, 80)})
effect = np.where(rng.random(genes) < 0.1, rng.choice([-0.7, 0.7], genes), 0.0)
mean = np.exp(rng.normal(3, 1, (genes, 1)) + np.outer(effect, samples.treated) + samples.log_depth.to_numpy())
theta = rng.lognormal(1.2, 0.5, (genes, 1))
counts = rng.negative_binomial(theta, theta / (theta + mean))

# A gene with no overdispersion ends on the boundary theta = inf. Its test still holds.
warnings.simplefilter("ignore", jaxmle.FitWarning)
same, different = (
    jaxmle.fit_many("negative_binomial", {"count": counts}, formula, shared=samples, offset="log_depth")
    for formula in ("count ~ 1", "count ~ treated")
)
tests = jaxmle.lr_test(same, different)
intervals = different.profile_interval("treated").droplevel("name")
results = tests.assign(log_fold=different.params["mu"][:, 1]).join(intervals[["lower", "upper"]])
print(different, results.nsmallest(5, "p_value").to_string(), sep="\n")

found = (tests.p_adjusted < 0.05).to_numpy()
false_share = (effect[found] == 0).mean()
print(f"\n{found.sum()} genes pass a 5% false discovery rate, and {false_share:.1%} of them are false.")
print(f"They include {found[effect != 0].mean():.1%} of those that differ.")
assert false_share < 0.1 and found[effect != 0].mean() > 0.8
