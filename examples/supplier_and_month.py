"""A small supplier that overstates its results, and a month with a badly calibrated gauge."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from poisonguard import Influence
from poisonguard.report import plots

rng, n = np.random.default_rng(0), 6000
X = pd.DataFrame(
    rng.normal([300, 180, 900], [40, 15, 60], (n, 3)), None, ["cement", "water", "sand"]
)
supplier = pd.Series(rng.choice(list("ABCDEF"), n, p=[0.55, 0.2, 0.1, 0.08, 0.05, 0.02]))
tested = pd.Series(pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 730, n), "D"))
strength = 40 + 0.1 * X["cement"] - 0.2 * X["water"] + rng.normal(0, 3, n)
strength[supplier == "F"] += 6
strength[tested.between("2024-03-01", "2024-03-31")] -= 4

influence = Influence(Ridge().fit(X, strength), X, strength)
suppliers = influence.groups(supplier.rename("supplier"))
months = influence.groups(tested.rename("tested"))
print(suppliers.round(3), months[months["unusual"]].round(3), sep="\n")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.2), layout="constrained")
plots.sources(suppliers, ax=left)
plots.time_curve(months, ax=right)
figure.savefig("supplier_and_month.png")
