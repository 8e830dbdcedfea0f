"""A learning model that runs over each subject's trials, fitted for each of 500 subjects."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxmle

rng, subjects, trials = np.random.default_rng(0), 500, 300
rate, greed = rng.uniform(0.15, 0.6, subjects), rng.uniform(2, 6, subjects)
values, everyone, days = np.full((subjects, 2), 0.5), np.arange(subjects), []
for trial in range(trials):  # two levers, of which the better one changes every 40 trials
    choice = rng.binomial(1, 1 / (1 + np.exp(greed * (values[:, 0] - values[:, 1]))))
    reward = rng.binomial(1, np.where(choice == trial // 40 % 2, 0.8, 0.2))
    values[everyone, choice] += rate * (reward - values[everyone, choice])
    days.append(pd.DataFrame({"subject": everyone, "trial": trial, "choice": choice, "reward": reward}))
table = pd.concat(days)
table = table[table.trial < rng.integers(200, trials, subjects)[table.subject]]  # some stop sooner


@jaxmle.model(rate=jaxmle.unit_interval(0.3), greed=jaxmle.positive(3.0))
def learner(choice, reward, mask, rate, greed):
    def step(values, trial):
        choice, reward = trial
        picked = jnp.arange(2) == choice
        logp = jaxmle.special.log_sigmoid((2 * choice - 1) * greed * (values[1] - values[0]))
        return values + picked * rate * (reward - values), logp

    return (mask * jax.lax.scan(step, jnp.full(2, 0.5), (choice, reward))[1]).sum()


with warnings.catch_warnings(category=jaxmle.FitWarning, action="ignore"):  # the summary counts any that fail
    fits = jaxmle.fit_many(jaxmle.grouped(learner, by="subject", order="trial"), table, by="subject")
rates = fits.table().xs("rate", level="name")
covered = ((rates.lower < rate) & (rate < rates.upper)).mean()
print(fits.summary(), f"\n95% intervals hold the true learning rate of {covered:.0%} of the subjects.", sep="\n")
assert 0.92 < covered < 0.98
