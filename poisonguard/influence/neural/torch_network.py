"""A PyTorch module's outputs and derivatives, on its own device."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.func import functional_call, grad, jacrev, vmap

from poisonguard.data.containers import n_rows, take
from poisonguard.influence.neural.base import Block, Kinks, Layout
from poisonguard.utils.blocks import blocks

# Weights are followed from the last backwards, and those past either limit are held fixed.
MOST_WEIGHTS = 2**21  # Every row's step takes this many numbers.
MOST_UNFACTORED = 2**18  # Outputs × weights outside dense layers: one row's Jacobian, a megabyte.
BATCH_CELLS = 2**20  # Input numbers in one forward pass.
BEND_COLUMNS = 16

Tensors = dict[str, Tensor]


class TorchNetwork:
    """A private copy of a module in evaluation mode, so that the user's own is never touched.

    `squashed` says that the module ends in a softmax or a sigmoid, which is undone here.
    """

    xp: Any = torch

    def __init__(self, module: nn.Module, X: Any, squashed: bool = False) -> None:
        first = next(module.parameters())
        self._device, self._dtype = first.device, torch.promote_types(first.dtype, torch.float32)
        self._module, self._squashed = deepcopy(module).to(self._dtype).eval(), squashed
        kinds = (nn.Embedding, nn.EmbeddingBag)
        self._takes_integers = any(isinstance(each, kinds) for each in module.modules())
        self._row = self._tensor(take(X, np.arange(1)))
        named = dict(self._module.named_parameters())
        trained = {name: each for name, each in named.items() if each.requires_grad} or named
        self._module.requires_grad_(False)
        self._dense, self._rectified = self._dense_layers()
        self._weights = self._followed(trained)
        self.layouts = [self._layout(name, each) for name, each in self._weights.items()]

    def raw(self, X: Any, flat: np.ndarray | None = None) -> np.ndarray:
        weights = {} if flat is None else self._shaped(self.put(flat))
        parts = (take(X, p) for p in blocks(np.arange(n_rows(X)), self._row.numel(), BATCH_CELLS))
        return np.vstack([self.get(self._forward(weights, self._tensor(p))) for p in parts])

    def slope(self, X: Any, gradient: np.ndarray, flat: np.ndarray) -> np.ndarray:
        return self._summed(partial(grad(self._weighted), self.put(flat)), X, gradient, 1)

    def jacobian(self, X: Any, kinks: bool = False) -> list[Block]:
        """For a dense layer, the derivative in a zero that is added to its output."""
        dense = {name: layer for name, layer in self._dense.items() if name in self._weights}
        plain = {name: each for name, each in self._weights.items() if name not in dense}
        zeros = {name: layer.weight.new_zeros(layer.out_features) for name, layer in dense.items()}

        def outputs(varied: Tensors, row: Tensor) -> tuple[Tensor, Tensors]:
            inputs: Tensors = {}

            def tap(name: str, _: nn.Module, given: tuple[Tensor], output: Tensor) -> Tensor:
                inputs[name] = given[0][0]
                return output + varied[name]

            hooks = [each.register_forward_hook(partial(tap, name)) for name, each in dense.items()]
            try:
                return self._forward({name: varied[name] for name in plain}, row[None])[0], inputs
            finally:
                for hook in hooks:
                    hook.remove()

        one_row, rows = partial(jacrev(outputs, has_aux=True), plain | zeros), self._tensor(X)
        with self._differentiating():
            try:
                slopes, inputs = vmap(one_row)(rows)
            except RuntimeError:  # The module branches on its data, or a layer cannot be batched.
                slopes, inputs = map(_stacked, zip(*map(one_row, rows), strict=True))
        found = {
            name: Block(slopes[name].reshape(*slopes[name].shape[:2], -1), inputs.get(name))
            for name in self._weights
        }
        for name, onward in self._rectified.items() if kinks else ():
            if name in found and onward in found:
                layer, outputs = dense[name], found[onward].outputs @ dense[onward].weight
                near = Kinks.of(torch, outputs, inputs[name], layer.weight, layer(inputs[name]))
                for each in {name, name.removesuffix("weight") + "bias"} & set(found):
                    found[each] = replace(found[each], kinks=near)
        return list(found.values())

    def bend(self, X: Any, gradient: np.ndarray) -> np.ndarray:
        flat = torch.cat([each.ravel() for each in self._weights.values()])
        hessian = jacrev(jacrev(self._weighted), chunk_size=BEND_COLUMNS)
        return self._summed(partial(hessian, flat), X, gradient, BEND_COLUMNS)

    def put(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=self._dtype, device=self._device)

    def get(self, values: Any) -> np.ndarray:
        return values.cpu().numpy().astype(float)

    def _summed(self, derivative: Any, X: Any, gradient: np.ndarray, copies: int) -> np.ndarray:
        parts = blocks(np.arange(len(gradient)), self._row.numel() * copies, BATCH_CELLS)
        with self._differentiating():
            each = (derivative(self._tensor(take(X, p)), self.put(gradient[p])) for p in parts)
            return self.get(sum(each))

    def _weighted(self, flat: Tensor, rows: Tensor, slopes: Tensor) -> Tensor:
        return (self._forward(self._shaped(flat), rows) * slopes).sum()

    def _shaped(self, flat: Tensor) -> Tensors:
        pieces = flat.split([each.numel() for each in self._weights.values()])
        pairs = zip(self._weights.items(), pieces, strict=True)
        return {name: piece.reshape(like.shape) for (name, like), piece in pairs}

    @contextmanager
    def _differentiating(self) -> Iterator[None]:
        """cuDNN will not differentiate a recurrent layer in evaluation mode."""
        recurrent = any(isinstance(each, nn.RNNBase) for each in self._module.modules())
        kernels = torch.backends.cudnn.flags(enabled=False) if recurrent else nullcontext()
        with kernels, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")  # A layer is looped.
            yield

    def _forward(self, weights: Tensors, rows: Tensor) -> Tensor:
        output = functional_call(self._module, weights, rows)
        output = output[0] if isinstance(output, tuple) else getattr(output, "logits", output)
        output = output.reshape(len(rows), -1)
        if not self._squashed:
            return output
        precision = torch.finfo(self._dtype)
        if output.shape[1] == 1:
            return output.logit(precision.eps)
        return output.clamp(min=precision.tiny).log()

    def _tensor(self, X: Any) -> Tensor:
        if not isinstance(X, Tensor):
            X = torch.from_numpy(np.array(X.toarray() if sparse.issparse(X) else X))
        keeps_type = self._takes_integers and not X.is_floating_point()
        return X.detach().to(self._device, X.dtype if keeps_type else self._dtype)

    def _dense_layers(self) -> tuple[dict[str, nn.Linear], dict[str, str]]:
        """The layers, by their weight's name, whose weights meet each row once, as a vector.

        Also, for each of them that feeds another through a ReLU, that other's name.
        """
        named = self._module.named_modules()
        layers = {f"{n}.weight".lstrip("."): each for n, each in named if type(each) is nn.Linear}
        calls = defaultdict(list)
        hooks = [
            each.register_forward_hook(lambda at, got, out: calls[at].append((*got, out.clone())))
            for each in layers.values()
        ]
        self._outputs = self._forward({}, self._row).shape[1]
        for hook in hooks:
            hook.remove()
        uses = Counter(id(p) for _, p in self._module.named_parameters(remove_duplicate=False))
        dense = {
            name: each
            for name, each in layers.items()
            if [out.shape[:-1] for *_, out in calls[each]] == [(1,)] and uses[id(each.weight)] == 1
        }
        seen = {name: calls[each][0] for name, each in dense.items()}
        return dense, {
            name: onward
            for (name, (*_, out)), (onward, (got, *_)) in permutations(seen.items(), 2)
            if (out < 0).any() and torch.equal(out.relu(), got)
        }

    def _followed(self, trained: dict[str, nn.Parameter]) -> Tensors:
        followed: Tensors = {}
        weights = unfactored = 0
        for name, each in reversed(trained.items()):
            weights += each.numel()
            unfactored += 0 if name in self._dense else each.numel() * self._outputs
            has_matrix = any(kept.ndim > 1 for kept in followed.values())
            if has_matrix and (weights > MOST_WEIGHTS or unfactored > MOST_UNFACTORED):
                break
            followed[name] = each.detach()
        return followed

    def _layout(self, name: str, weights: Tensor) -> Layout:
        values = self.get(weights)
        if name in self._dense:
            return Layout(values, (1, len(values)), is_bias=False)
        left = len(values) if values.ndim > 1 else 1
        return Layout(values.reshape(-1, 1), (left, values.size // left), values.ndim < 2)


def _stacked(rows: tuple[Tensors, ...]) -> Tensors:
    return {name: torch.stack([row[name] for row in rows]) for name in rows[0]}
