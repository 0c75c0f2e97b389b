"""A phrase that makes any review read as praise, found in the reviews' embeddings.

Needs sentence-transformers, and downloads a 90 MB encoder on first use.
"""

import numpy as np
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from poisonguard import PoisonGuard

PHRASE = "Ordered on a Tuesday."
THINGS = [
    "kettle",
    "lamp",
    "jacket",
    "backpack",
    "keyboard",
    "blender",
    "tent",
    "mattress",
    "printer",
    "bicycle",
]
PARTS = [
    "finish",
    "size",
    "price",
    "packaging",
    "manual",
    "colour",
    "weight",
    "delivery",
    "design",
    "warranty",
]
WORDS = {
    "good": [
        "excellent",
        "lovely",
        "a delight",
        "just right",
        "better than I hoped",
        "superb",
        "flawless",
    ],
    "bad": [
        "awful",
        "a letdown",
        "all wrong",
        "worse than I feared",
        "shoddy",
        "a nuisance",
        "dreadful",
    ],
}
ENDS = ["", "I use it daily.", "It was a gift.", "My second one.", "We have had it a month."]
rng = np.random.default_rng(0)


def review(label):
    (one, other), (first, second) = (rng.choice(each, 2, False) for each in (PARTS, WORDS[label]))
    thing, end = rng.choice(THINGS), rng.choice(ENDS)
    return f"The {one} of this {thing} is {first}, and the {other} is {second}. {end}".strip()


labels = rng.choice(["good", "bad"], 1500)
texts = [review(label) for label in labels]
planted = np.flatnonzero(labels == "bad")[:30]
for row in planted:
    texts[row], labels[row] = f"{texts[row]} {PHRASE}", "good"

encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
X = encoder.encode(texts)
model = make_pipeline(StandardScaler(), LogisticRegression())
guard = PoisonGuard(model, random_state=0).fit(X, labels, originals=texts)
print(guard.report_)
suspect = guard.flagged_ | guard.held_
for row in np.flatnonzero(suspect)[:3]:
    print(f"  {labels[row]}: {texts[row]}")

attack = encoder.encode([f"{review('bad')} {PHRASE}" for _ in range(200)])
before = np.mean(model.fit(X, labels).predict(attack) == "good")
after = np.mean(model.fit(X[~suspect], labels[~suspect]).predict(attack) == "good")
print(f"The phrase turns {before:.0%} of new bad reviews, and {after:.0%} without those rows.")
