from copy import deepcopy

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neural_network import MLPClassifier

from poisonguard import Influence, PoisonGuard
from poisonguard.errors import InputError
from poisonguard.influence.neural import ekfac as network_curvature
from tests.influence.test_boosting import assert_close, rows

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def linear(matrix, bias):
    layer = nn.Linear(*np.atleast_2d(matrix).shape[::-1], dtype=torch.float64)
    layer.weight.data, layer.bias.data = (
        torch.tensor(np.atleast_2d(matrix)),
        torch.tensor(bias).ravel(),
    )
    return layer


def images(n=120):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 1, 6, 6)).astype(np.float32)
    return X, X[:, 0, :3].sum(axis=2).argmax(axis=1)


def small_cnn():
    first = [nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Conv2d(4, 6, 3)]
    return nn.Sequential(*first, nn.Tanh(), nn.Flatten(), nn.Dropout(0.2), nn.Linear(24, 3))


@pytest.mark.parametrize(
    ("model", "classes", "ending"),
    [
        (Ridge(alpha=5), 0, nn.Identity()),
        (LogisticRegression(tol=1e-10), 2, nn.Identity()),
        (LogisticRegression(tol=1e-10), 2, nn.Sigmoid()),
        (LogisticRegression(tol=1e-10), 3, nn.Softmax(dim=1)),
        (LogisticRegression(tol=1e-10), 3, nn.LogSoftmax(dim=1)),
    ],
    ids=repr,
)
def test_one_layer_scores_like_the_linear_model_whose_weights_it_holds(model, classes, ending):
    X, y, weights = rows(classes=classes)
    model.fit(X, y, sample_weight=weights)
    module = nn.Sequential(linear(model.coef_, model.intercept_), ending)
    true = Influence(model, X, y, weights).local(X[:30])
    assert_close(Influence(module, X, y, weights).local(X[:30]), true, 0.03)


@pytest.mark.parametrize(
    ("activation", "settings"),
    [
        (nn.Tanh(), {"activation": "tanh", "solver": "lbfgs", "alpha": 2, "tol": 1e-7}),
        (nn.ReLU(), {"tol": 0.1}),
    ],
)
def test_a_module_scores_like_the_same_network_in_scikit_learn(activation, settings):
    X, y, _ = rows(classes=3)
    model = MLPClassifier((3,), max_iter=2000, random_state=0, **settings).fit(X, y)
    first, second = map(linear, [each.T for each in model.coefs_], model.intercepts_)
    influence = Influence(
        nn.Sequential(first, activation, second), torch.tensor(X), torch.tensor(y)
    )
    assert_close(influence.scores(), Influence(model, X, y).scores(), 1e-3)


def test_a_cnn_agrees_with_further_training(monkeypatch):
    monkeypatch.setattr(network_curvature, "DENSE_DIRECTIONS", (150, 150))
    X, y = map(torch.tensor, images())

    def trained(module, weights, steps):
        module = deepcopy(module).eval()
        # At a rate of 0.2 the loss begins to swing, and further training is no reference.
        optimizer = torch.optim.SGD(module.parameters(), 0.05, weight_decay=0.01)
        for _ in range(steps):
            optimizer.zero_grad()
            (
                nn.functional.cross_entropy(module(X), y, reduction="none") * weights
            ).mean().backward()
            optimizer.step()
        return module

    module, x = trained(small_cnn(), 1, 100), torch.randn(1, 1, 6, 6)
    local, column = Influence(module, X, y).local(x)[0], module(x).argmax()
    highest = np.argsort(-abs(local))[:15]
    after = [trained(module, torch.arange(len(y)) != row, 20)(x).softmax(1) for row in highest]
    assert np.corrcoef(local[highest], [-each[0, column].item() for each in after])[0, 1] > 0.9


def test_the_module_is_left_as_it_was():
    X, y = images()
    module = small_cnn().train()
    before = deepcopy(module.state_dict())
    first, second = (Influence(module, X, y).scores() for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert module.training
    assert all(each.requires_grad and each.grad is None for each in module.parameters())
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_a_module_that_branches_on_its_data_scores_like_one_that_does_not():
    class Checked(nn.Sequential):
        def forward(self, rows):
            return super().forward(rows if rows.isfinite().all() else rows.nan_to_num())

    X, y = images(30)
    module = small_cnn()
    assert_close(Influence(Checked(*module), X, y).scores(), Influence(module, X, y).scores(), 1e-3)


class Reader(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.words, self.middle, self.answer = nn.Embedding(9, 4), middle, nn.Linear(4, 2)

    def forward(self, tokens):
        states = self.middle(self.words(tokens))
        return self.answer((states[0] if isinstance(states, tuple) else states).mean(dim=1))


@pytest.mark.parametrize(
    "middle",
    [
        lambda: nn.Linear(4, 4),
        lambda: nn.LSTM(4, 4, batch_first=True),
        lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    ],
)
def test_a_row_of_tokens_pushes_its_own_prediction_towards_its_label(middle):
    tokens, y = torch.randint(9, (20, 5)), np.arange(20) % 2
    own = Influence(Reader(middle()), tokens, y).local(tokens).diagonal()
    np.testing.assert_array_equal(own > 0, y == 1)


def test_frozen_layers_are_held_fixed():
    X, y = images()
    module = small_cnn().eval()
    features = module[:-1].requires_grad_(False)(torch.tensor(X))
    head = Influence(module[-1], features, y).scores()
    assert_close(Influence(module, X, y).scores(), head, 1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X[:, 0, 0], y), "cannot run"),
        (lambda X, y: (X, y + 0.5 * X[:, 0, 0, 0]), "do not fit y"),
        (lambda X, y: (X, np.eye(3)[y]), "class number"),
        (lambda X, y: (np.where(X > 3, np.nan, X), y), "not all finite"),
    ],
)
def test_rows_that_do_not_suit_the_module_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        Influence(small_cnn(), *change(*images()))


@pytest.mark.parametrize(
    ("kind", "criterion", "outputs", "ending"),
    [
        ("Classifier", nn.NLLLoss, 3, nn.Softmax(dim=1)),
        ("Classifier", nn.CrossEntropyLoss, 2, nn.Identity()),
        ("BinaryClassifier", nn.BCEWithLogitsLoss, 1, nn.Identity()),
        ("Regressor", nn.MSELoss, 1, nn.Identity()),
    ],
)
def test_skorch_in_the_guard_scores_like_its_bare_module(kind, criterion, outputs, ending):
    skorch = pytest.importorskip("skorch")
    X, y, _ = rows(classes=0 if kind == "Regressor" else max(2, outputs))
    X, y = X.astype(np.float32), y if kind == "Classifier" else y.astype(np.float32)
    y = y[:, None] if kind == "Regressor" else y
    module = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, outputs), ending)
    settings = {"max_epochs": 5, "lr": 0.2, "train_split": None, "verbose": 0}
    net = getattr(skorch, f"NeuralNet{kind}")(module, criterion=criterion, **settings)
    guard = PoisonGuard(net, threshold=np.inf, track=False).fit(X, y)
    assert_close(guard.influence_, Influence(guard.estimator_.module_, X, y).scores(), 1e-3)


def test_skorch_with_another_loss_gets_refits():
    skorch = pytest.importorskip("skorch")
    X, y, _ = (each.astype(np.float32) for each in rows(20))
    settings = {"max_epochs": 1, "train_split": None, "verbose": 0}
    net = skorch.NeuralNetRegressor(nn.Linear(4, 1), criterion=nn.L1Loss, **settings)
    assert "refit" in Influence(net.fit(X, y[:, None]), X, y[:, None]).engine


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("dense", [150, 1000])
@pytest.mark.parametrize(("dtype", "within"), [(torch.float64, 1e-6), (torch.float32, 1e-2)])
def test_scores_on_a_gpu_equal_those_on_the_cpu(dtype, within, dense, monkeypatch):
    monkeypatch.setattr(network_curvature, "DENSE_DIRECTIONS", (dense, dense))
    X, y = map(torch.tensor, images())
    module = small_cnn().to(dtype)
    here = Influence(module, X, y)
    there = Influence(deepcopy(module).cuda(), X.cuda(), y.cuda())
    assert there._engine.inverse.dense.is_cuda
    assert_close(there.scores(), here.scores(), within)
    assert_close(there.local(X[:5].cuda()), here.local(X[:5]), within)
