"""Logistic regression on real data: who meant to vote for Dole over Clinton in 1996?

The data are from the American National Election Studies; see data/README.md.
"""

from pathlib import Path

import numpy as np
import optax
import pandas as pd
from scipy.special import expit as sigmoid

import jaxmle

voters = pd.read_csv(Path(__file__).parent / "data" / "anes96.csv")

fit = jaxmle.fit("logistic", voters, "vote ~ party + conservatism + age + education")
print(fit.summary())

new = pd.DataFrame(
    {"party": ["Democrat", "Independent", "Republican"], "conservatism": [2, 4, 6], "age": 45, "education": 4}
)
print("\nPredictions")
print(new.assign(p_dole=fit.predict(new), vote=fit.predict(new, "label")).to_string(index=False))

# The same model from arrays, by gradient ascent. Standardized columns let one step size serve them all.
y = (voters["vote"] == "Dole").to_numpy()
X = pd.get_dummies(voters.drop(columns="vote"), drop_first=True).to_numpy(float)
X = np.column_stack([np.ones(len(X)), (X - X.mean(axis=0)) / X.std(axis=0)])
ascent = jaxmle.fit("logistic", y, X, optimizer=optax.sgd(0.5))
print(f"\nNewton's method: log-likelihood {fit.loglik:.8f} in {len(fit.history) - 1} steps")
print(f"Gradient ascent: log-likelihood {ascent.loglik:.8f} in {len(ascent.history) - 1} steps")
assert ascent.converged and abs(ascent.loglik - fit.loglik) < 1e-8

# JAX derives the score. At any θ it equals the textbook's sum of (y - sigmoid(θᵀx)) x.
theta = np.linspace(-0.5, 0.5, X.shape[1])
automatic = jaxmle.Likelihood("logistic", y, X).score({"p": theta})
by_formula = (y - sigmoid(X @ theta)) @ X
print("\nScore by autodiff:", automatic.round(6))
print("Score by formula: ", by_formula.round(6))
assert np.allclose(automatic, by_formula, rtol=1e-12)
