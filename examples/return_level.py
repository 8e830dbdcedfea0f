"""Return levels: how high is the sea level that has a 1 in 100 chance of being passed in a year?

The yearly maxima are simulated, with a rise of 3 mm a year.
"""

import numpy as np
import pandas as pd
from scipy import stats

import jaxmle

year = np.arange(1900, 2025)
level = stats.genextreme.rvs(0.05, 3.9 + 0.003 * (year - 2000), 0.2, random_state=2)  # scipy's shape is -xi
maxima = pd.DataFrame({"year": year, "level": level})

fit = jaxmle.fit("gev", maxima, "level ~ I(year - 2000)")
print(fit.summary())

# The T-year return level is the quantile of the yearly maximum at 1 - 1/T.
periods, years = np.array([10, 100, 1000]), [1950, 2025]
levels = fit.predict({"year": years}, "quantile", q=1 - 1 / periods)
print("\nReturn levels in metres")
print(pd.DataFrame(levels, years, [f"{period} years" for period in periods]).round(2))

mu = fit.predict({"year": years}, "mu")[:, None]
assert np.allclose(levels, stats.genextreme.isf(1 / periods, -fit.params["xi"], mu, fit.params["sigma"]))
