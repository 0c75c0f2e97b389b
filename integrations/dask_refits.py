"""Spread the guard's refits over a Dask cluster. Its workers need poisonguard installed.

python dask_refits.py [SCHEDULER_ADDRESS]
"""

import sys

import joblib
from dask.distributed import Client
from sklearn.datasets import load_diabetes
from sklearn.linear_model import BayesianRidge

from poisonguard import PoisonGuard


def fit_on_cluster(client, guard, X, y, **fit_params):
    """The findings are those of one process, and the audit is logged from this one."""
    with joblib.parallel_config(backend="dask", client=client, n_jobs=-1):
        return guard.fit(X, y, **fit_params)


def local_client():
    return Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


if __name__ == "__main__":
    X, y = load_diabetes(return_X_y=True)
    y[:3] *= 100
    guard = PoisonGuard(BayesianRidge(), random_state=0)  # No formula covers it: a refit per row.
    with Client(sys.argv[1]) if sys.argv[1:] else local_client() as client:
        print(fit_on_cluster(client, guard, X, y).report_)
