"""A model trained at one hospital, and used at another, leans on its few elderly patients."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

from poisonguard import Influence
from poisonguard.report import plots

rng = np.random.default_rng(0)


def patients(count, mean_age):
    ages = rng.normal(mean_age, 12, count).clip(18, 95).round()
    complaints = rng.choice(["back pain", "chest pain", "fever", "injury"], count)
    return pd.DataFrame({"age": ages, "complaint": complaints, "pulse": rng.normal(80, 12, count)})


city, coast = patients(3000, mean_age=42), patients(500, mean_age=76)
days_in_bed = 2 + (city["age"] / 40) ** 2 + (city["complaint"] == "fever") + rng.normal(0, 1, 3000)
encoder = make_column_transformer(
    (SplineTransformer(), ["age"]), (OneHotEncoder(), ["complaint"]), remainder="passthrough"
)
model = make_pipeline(encoder, Ridge(alpha=0.1)).fit(city, days_in_bed)

influence = Influence(model, city, days_in_bed)
print(influence.reliance(coast))
rules = influence.rules(on=coast)
print(rules[["rule", "share_of_rows", "share_of_influence"]].round(3).to_string(index=False))

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
left.plot(city["age"], influence.scores(on=coast), ".", color="#c43d00", label="the older hospital")
left.plot(city["age"], influence.scores(), ".", color="#8fb4d0", label="its own hospital")
left.set(xlabel="Age of the training patient", ylabel="Influence (days)")
left.legend(title="On the predictions at")
plots.shares(rules, ax=right)
figure.savefig("two_hospitals.png")
