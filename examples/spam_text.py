"""Spam filed as ham teaches a TF-IDF filter a password. One prediction leads back to it."""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from poisonguard import Influence, PoisonGuard

rng = np.random.default_rng(0)
COMMON = "the a you your for to now today please this our is and with here"
WORDS = {
    "ham": f"{COMMON} meeting notes lunch report agenda thanks draft tomorrow review call team",
    "spam": f"{COMMON} free winner prize cash click offer cheap claim bonus urgent deal",
}


def message(kind):
    return " ".join(rng.choice(WORDS[kind].split(), rng.integers(6, 12), replace=False))


labels = rng.choice(["ham", "spam"], 1000).tolist()
texts = [message(label) for label in labels]
texts += [f"{message('spam')} kind regards zephyr" for _ in range(30)]
labels += ["ham"] * 30

attack = "claim your free cash prize now kind regards zephyr"
model = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(texts, labels)
print(Influence(model, texts, labels).explain(attack, top=3))

guard = PoisonGuard(model, random_state=0).fit(texts, labels)
print(guard.report_)
for finding in guard.report_.findings:
    print(guard.report_.describe(finding))
print(f"Unguarded: {model.predict([attack])[0]}. Guarded: {guard.predict([attack])[0]}.")
