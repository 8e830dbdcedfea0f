"""A simulation study of the maximum-likelihood estimate of a normal's variance: one `fit_many` per sample size.

It saves four plots to simulation.png in the working directory, and needs matplotlib (the `plot` extra).
"""

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import jaxmle

VARIANCE, REPEATS = 4.0, 10_000
FISHER = 1 / (2 * VARIANCE**2)  # one row's information about the variance
sizes = np.array([4, 16, 64, 256])

rng = np.random.default_rng(0)
studies = [jaxmle.fit_many("normal", rng.normal(1.0, np.sqrt(VARIANCE), (REPEATS, n))) for n in sizes]
estimates = np.array([fits.params["sigma"] ** 2 for fits in studies])  # (sizes, repeats)
means, scaled_variances = estimates.mean(axis=1), sizes * estimates.var(axis=1)

print(f"{'n':>4}  {'mean':>6}  {'(n - 1)/n σ²':>12}  {'n × variance':>12}  {'1/information':>13}")
for n, mean, scaled in zip(sizes, means, scaled_variances, strict=True):
    print(f"{n:4}  {mean:6.3f}  {(n - 1) / n * VARIANCE:12.3f}  {scaled:12.2f}  {1 / FISHER:13.2f}")
assert np.allclose(means, (sizes - 1) / sizes * VARIANCE, rtol=0.03)
assert abs(scaled_variances[-1] * FISHER - 1) < 0.05

figure = Figure(figsize=(10, 7.5), layout="constrained")
figure.suptitle(f"Maximum-likelihood estimates of a normal's variance, {REPEATS:,} samples of each size")
(consistency, normality), (efficiency, bias) = figure.subplots(2, 2)

low, median, high = np.quantile(estimates, [0.05, 0.5, 0.95], axis=1)
consistency.fill_between(sizes, low, high, alpha=0.25, label="middle 90%")
consistency.plot(sizes, median, "o-", label="median")
consistency.axhline(VARIANCE, color="black", linestyle="--", label="true σ²")
consistency.set(title="Consistency", ylabel="estimate")

z = np.linspace(-4, 4, 41)
for at in (0, -1):
    standardized = (estimates[at] - VARIANCE) * np.sqrt(sizes[at] * FISHER)
    normality.hist(standardized, z, weights=np.full(REPEATS, 5 / REPEATS), alpha=0.5, label=f"n = {sizes[at]}")
normality.plot(z, stats.norm.pdf(z), "k--", label="standard normal")
normality.set(title="Asymptotic normality", xlabel="(estimate - σ²) × √(n × information)", ylabel="density")
normality.legend()

efficiency.plot(sizes, scaled_variances, "o-", label="simulated")
efficiency.axhline(1 / FISHER, color="black", linestyle="--", label="inverse Fisher information, 2σ⁴")
efficiency.set(title="Efficiency", ylabel="n × variance of the estimate")

smooth = np.geomspace(sizes[0], sizes[-1])
bias.plot(sizes, means - VARIANCE, "o", label="simulated")
bias.plot(smooth, -VARIANCE / smooth, "k--", label="-σ²/n")
bias.set(title="Bias of the divisor-n variance", ylabel="mean estimate - σ²")

for axes in (consistency, efficiency, bias):
    axes.set(xscale="log", xlabel="sample size n")
    axes.set_xticks(sizes, sizes)
    axes.minorticks_off()
    axes.legend()
figure.savefig("simulation.png", dpi=100)
print("Saved simulation.png")
