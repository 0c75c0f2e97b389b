"""One Newton step on the objective without the row."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

from poisonguard.influence.engine import Changes, Engine, Fit
from poisonguard.influence.probing import mean_shift


def build(fit: Fit) -> Engine | None:
    return Newton(fit) if type(fit.model) in (LinearRegression, Ridge, LogisticRegression) else None


def _design(X: Any) -> np.ndarray:
    X = X.toarray() if sparse.issparse(X) else np.asarray(X, dtype=float)
    return np.column_stack([X, np.ones(len(X))])


class Newton:
    name = "Newton step"

    def __init__(self, fit: Fit) -> None:
        self.fit, model, Z = fit, fit.model, _design(fit.data.X)
        if fit.output == "probability":
            p = model.predict_proba(fit.data.X)
            g = p - (fit.data.y.reshape(-1, 1) == model.classes_)
            W = p[:, :, None] * (np.eye(p.shape[1]) - p[:, None, :])
            alpha = 1 / model.C if isinstance(model.C, int | float) else model.alpha
            alpha *= 2 if p.shape[1] == 2 else 1
        else:
            g = (model.predict(fit.data.X).reshape(len(Z), -1)) - fit.data.y.reshape(len(Z), -1)
            W, alpha = np.tile(np.eye(g.shape[1]), (len(Z), 1, 1)), getattr(model, "alpha", 0)
        g, W, k, d = g * fit.weights[:, None], W * fit.weights[:, None, None], len(g.T), len(Z.T)
        H = np.block([[(Z.T * W[:, a, b]) @ Z for b in range(k)] for a in range(k)])
        H += np.diag(np.tile(np.r_[np.full(d - 1, alpha), 0], k))
        inverse = np.linalg.pinv(H, hermitian=True).reshape(k, d, k, d)
        solved = np.einsum("adbe,ne->nadb", inverse, Z, optimize=True)
        lever = np.einsum("nadb,nd->nab", solved, Z)
        pull = np.linalg.solve(np.eye(k) * (1 + 1e-12) - W @ lever, g[..., None])[..., 0]
        self.steps = np.einsum("nadb,nb->nad", solved, pull)

    def changes(self, X: Any) -> Changes:
        Z = _design(X)
        if self.fit.output == "target":
            return lambda rows: -(self.steps[rows] @ Z.T).transpose(0, 2, 1)
        p = self.fit.model.predict_proba(X).T
        raw = np.log(p + 1e-300)
        return lambda rows: (p - softmax(raw + self.steps[rows] @ Z.T, axis=1)).transpose(0, 2, 1)

    def scores(self, X: Any) -> np.ndarray:
        return mean_shift(self, self.fit, X)
