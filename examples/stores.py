"""One logistic regression per store, from one table: how much does the price put customers off?

The sales are simulated, in stores of very unequal sizes. Two stores have data that give no answer.
"""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import jaxmle

rng, stores = np.random.default_rng(0), 300
slopes = rng.normal(-0.8, 0.2, stores)
store = rng.permutation(np.repeat(np.arange(stores), 60 + rng.lognormal(5, 1, stores).astype(int)))
price = rng.uniform(1, 6, len(store))
sales = pd.DataFrame({"store": store, "price": price, "bought": rng.binomial(1, expit(2.5 + slopes[store] * price))})
sales.loc[sales.store == 7, "price"] = 3.0  # never changed its price
sales.loc[sales.store == 12, "bought"] = (sales.price < 3).astype(int)  # sold exactly when it was cheap

with warnings.catch_warnings(action="ignore", category=jaxmle.FitWarning):  # the summary says the same
    fits = jaxmle.fit_many("logistic", sales, "bought ~ price", by="store")
print(fits.summary())
for key in fits.keys[~fits.converged]:
    print(f"\nStore {key}. {fits.message(key)}")
assert fits.counts() == {"converged": 298, "separation": 1, "not_identified": 1}

effects = fits.table().xs("p:price", level="name")[fits.converged]
print("\nWhere the price matters most")
print(effects.nsmallest(3, "upper")[["estimate", "se", "lower", "upper"]].round(2))

truth = slopes[fits.converged]
coverage = np.mean((effects["lower"] < truth) & (truth < effects["upper"]))
print(f"\nThe 95% intervals hold the true slope in {coverage:.1%} of the stores.")
assert 0.91 < coverage < 0.99

offers = pd.DataFrame({"store": [0, 0, 1, 1], "price": [2.0, 5.0, 2.0, 5.0]})
print(offers.assign(p_bought=fits.predict(offers)).round(2).to_string(index=False))
