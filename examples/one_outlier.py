"""One mistyped row tilts a regression line, and the guard puts it back."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import LinearRegression

from poisonguard import PoisonGuard

rng = np.random.default_rng(0)
area = rng.uniform(40, 140, 60)
rent = 200 + 9 * area + rng.normal(0, 60, 60)
area[17] *= 100  # A decimal point left out.
X = area[:, None]

before = LinearRegression().fit(X, rent)
guard = PoisonGuard(LinearRegression(), random_state=0).fit(X, rent)
print(guard.report_)
print(f"Rent per square metre: {before.coef_[0]:.1f} before, {guard.estimator_.coef_[0]:.1f} after")

figure, ax = plt.subplots(figsize=(7, 3.4), layout="constrained")
ax.scatter(area, rent, s=12, color="grey")
ax.scatter(area[guard.flagged_], rent[guard.flagged_], color="#c43d00", label="flagged")
ax.set_xscale("log")
ax.autoscale(False)
areas = np.geomspace(area.min(), area.max(), 200)[:, None]
ax.plot(areas, before.predict(areas), "--", color="#c43d00", label="fitted on every row")
ax.plot(areas, guard.predict(areas), color="#0072b2", label="fitted on the cleaned rows")
ax.set(xlabel="Area (m², log scale)", ylabel="Rent")
ax.legend(loc="upper right")
figure.savefig("one_outlier.png")
