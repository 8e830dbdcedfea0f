"""The README's picture: a fitted density, and how far its shape may be from the estimate. Saves `picture.png`."""

from pathlib import Path

import pandas as pd
from matplotlib import pyplot

import jaxmle

voters = pd.read_csv(Path(__file__).parent / "data" / "anes96.csv")
fit = jaxmle.fit("gamma", voters.age)
figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 2.8), layout="constrained")
fit.plot("density", ax=left)
fit.plot("profile", "shape", ax=right)
figure.savefig("picture.png", dpi=90)
print(fit.profile_interval())
