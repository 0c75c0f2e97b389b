"""The inverse of a network's damped curvature, in time and memory that suit its size.

A small network gets the whole Gauss-Newton matrix. In a larger one each array of weights is first
turned to its Kronecker eigenbasis (George et al. 2018, arXiv 1806.03884). The directions of most
curvature then get a dense matrix, across layers, and the others keep only their diagonal.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from poisonguard.data.containers import take
from poisonguard.influence.engine import Fit
from poisonguard.influence.estimates import draw_probes
from poisonguard.influence.losses import Derivatives
from poisonguard.influence.neural.base import Array, Block, Layout, Network
from poisonguard.influence.probing import shown
from poisonguard.utils.blocks import blocks

DENSE_WORK = 3e10  # Rows × outputs × dense directions², about a quarter of a second's work.
DENSE_DIRECTIONS = (256, 1024)  # Against retraining, 200 did nearly as well as 800.
BASIS_ROWS = 512  # Only the choice of directions rests on this sample.
BASIS_CELLS = 2**26  # Its Jacobians are held at once, in at most a quarter of a gigabyte.
WIDEST_AXIS = 2048  # A wider one keeps its own coordinates: its eigenvectors would take seconds.
JACOBIAN_CELLS = 2**22
# Training that stopped early had no time to act where curvature is low, and the gradient that is
# left tells how early. This multiple of it, as damping, agreed best with further training.
DAMPING_PER_GRADIENT = 3.0
LEAST_DAMPING = 1e-6  # Of the largest curvature, below which float32 sums are rounding.
AT_MINIMUM = 0.1  # The gradient left, against that of the weight decay, in a converged fit.


@dataclass(frozen=True)
class Eigenbasis:
    """Eigenvectors for the two axes of a block's units and for its inputs. None changes nothing."""

    axes: tuple[int, int]
    left: Array | None = None
    right: Array | None = None
    inputs: Array | None = None

    def turn(self, block: Block) -> Block:
        outputs, inputs = block.outputs, block.inputs
        if self.right is not None:
            outputs = outputs.reshape(-1, self.axes[1]) @ self.right
        if self.left is not None:
            outputs = self.left.T @ outputs.reshape(-1, *self.axes)
        if self.inputs is not None:
            inputs = inputs @ self.inputs
        return Block(outputs.reshape(block.outputs.shape), inputs)


@dataclass(frozen=True, eq=False)
class Directions:
    """The coordinates that curvature is stated in, and those among them that get a dense matrix."""

    network: Network
    bases: list[Eigenbasis]
    dense: list[tuple[np.ndarray, ...]]  # For each block, their units and their inputs.

    def turn(self, jacobian: list[Block]) -> list[Block]:
        return list(map(Eigenbasis.turn, self.bases, jacobian))

    def gather(self, turned: list[Block]) -> Array:
        """(rows × outputs, dense directions)"""
        parts = [
            b.outputs[..., units] * (1 if b.inputs is None else b.inputs[:, None, inputs])
            for b, (units, inputs) in zip(turned, self.dense, strict=True)
        ]
        joined = self.network.xp.concat(parts, axis=-1)
        return joined.reshape(-1, joined.shape[-1])


@dataclass(frozen=True, eq=False)
class DampedInverse:
    directions: Directions
    dense: Array
    diagonals: list[Array]
    # If the network is at a minimum, with the whole Hessian: each weight's decay, and the inverse.
    minimum: tuple[np.ndarray, np.ndarray] | None = None

    def solve(self, gradients: list[Block]) -> list[Array]:
        """(rows, units, inputs) steps for each block, from each row's turned gradient."""
        dense, steps, used = self.directions.gather(gradients) @ self.dense, [], 0
        for block, diagonal, (units, inputs) in zip(
            gradients, self.diagonals, self.directions.dense, strict=True
        ):
            step = block.outputs.mT * diagonal
            if block.inputs is not None:
                step *= block.inputs[:, None]
            step[:, units, inputs] = dense[:, used : used + len(units)]
            steps.append(step)
            used += len(units)
        return steps


def invert(network: Network, fit: Fit, loss: Derivatives, weights: np.ndarray) -> DampedInverse:
    """One pass over the training rows, whose unweighted derivatives are `loss`."""
    directions = _directions(network, fit, loss, weights)
    gradients: list[Any] = [0] * len(network.layouts)
    diagonals, gram = list(gradients), 0
    for rows in shown(np.arange(len(weights)), row_width(network, loss), fit, JACOBIAN_CELLS):
        jacobian = network.jacobian(take(fit.data.X, rows), kinks=True)
        slopes = network.put((loss.gradient[:, rows] * weights[rows]).T)[:, None]
        rooted = directions.turn(_rooted(network, jacobian, loss.at(rows), weights[rows]))
        for i, (plain, root) in enumerate(zip(jacobian, rooted, strict=True)):
            gradients[i] += plain.total((slopes @ plain.outputs)[:, 0])
            diagonals[i] += _diagonal(root)
        dense = directions.gather(rooted)
        gram += dense.T @ dense
    diagonals, matrix = list(map(network.get, diagonals)), network.get(gram)
    decays, left = _decay_and_rest(network.layouts, list(map(network.get, gradients)))
    least = LEAST_DAMPING * max(each.max() for each in diagonals) + np.finfo(np.float32).tiny
    dampings = decays + max(DAMPING_PER_GRADIENT * left, least)
    sizes, at_minimum = [len(units) for units, _ in directions.dense], False
    matrix += np.diag(np.repeat(dampings, sizes))
    if left < AT_MINIMUM * decays.max() and len(matrix) == count_weights(network):
        # At a minimum the whole Hessian is positive, and it predicts retraining better.
        whole = matrix + network.bend(fit.data.X, (loss.gradient * weights).T)
        at_minimum = linalg.eigvalsh(whole, subset_by_index=(0, 0))[0] > 0
        matrix = whole if at_minimum else matrix
    inverses = [network.put(1 / (d + each)) for d, each in zip(diagonals, dampings, strict=True)]
    inverse = np.linalg.inv(matrix)
    minimum = (np.repeat(decays, sizes), inverse) if at_minimum else None
    return DampedInverse(directions, network.put(inverse), inverses, minimum)


def count_weights(network: Network) -> int:
    return sum(layout.values.size for layout in network.layouts)


def row_width(network: Network, loss: Derivatives) -> int:
    """How many numbers one row's Jacobian takes."""
    units, inputs = np.sum([layout.values.shape for layout in network.layouts], axis=0)
    return int(len(loss.gradient) * (units + _count_dense(network, loss)) + inputs)


def _count_dense(network: Network, loss: Derivatives) -> int:
    affordable = np.clip(np.sqrt(DENSE_WORK / loss.gradient.size), *DENSE_DIRECTIONS)
    return min(int(affordable), count_weights(network))


def _decay_and_rest(layouts: list[Layout], gradients: list[np.ndarray]) -> tuple[np.ndarray, float]:
    """Each block's weight decay, and the gradient that it leaves per unit of weight.

    At a minimum the loss's gradient is −decay · weights, so the decay need not be told.
    """
    is_bias = np.array([layout.is_bias for layout in layouts])
    pairs = [(layout.values, each) for layout, each in zip(layouts, gradients, strict=True)]
    pulls, sizes = np.transpose([(-np.vdot(w, g), np.vdot(w, w) + 1e-30) for w, g in pairs])
    main, bias = (pulls[kind].sum() / (sizes[kind].sum() or 1) for kind in (~is_bias, is_bias))
    decays = np.where(is_bias, min(main, bias), main).clip(min=0)
    rest = sum(np.sum((g + decay * w) ** 2) for (w, g), decay in zip(pairs, decays, strict=True))
    return decays, float(np.sqrt(rest / sizes.sum()))


def _directions(network: Network, fit: Fit, loss: Derivatives, weights: np.ndarray) -> Directions:
    layouts, count = network.layouts, _count_dense(network, loss)
    if count == count_weights(network):
        every = [np.nonzero(np.ones_like(layout.values)) for layout in layouts]
        return Directions(network, [Eigenbasis(layout.axes) for layout in layouts], every)
    curvature = loss.own.sum(axis=0) * weights
    width = row_width(network, loss)
    rows, shares = draw_probes(curvature, min(BASIS_ROWS, max(1, BASIS_CELLS // width)))
    sample = []
    for part in blocks(np.arange(len(rows)), width, JACOBIAN_CELLS):
        some = rows[part]
        jacobian = network.jacobian(take(fit.data.X, some))
        sample.append(_rooted(network, jacobian, loss.at(some), weights[some] * shares[part]))
    moments: list[dict[str, Any]] = [{} for _ in layouts]
    for rooted in sample:
        for block, layout, sums in zip(rooted, layouts, moments, strict=True):
            for axis, vectors in _along_axes(block, layout).items():
                sums[axis] = sums.get(axis, 0) + vectors.T @ vectors
    bases = [
        Eigenbasis(
            layout.axes, **{axis: _eigenvectors(network, each) for axis, each in sums.items()}
        )
        for layout, sums in zip(layouts, moments, strict=True)
    ]
    diagonals = [np.zeros_like(layout.values) for layout in layouts]
    for rooted in sample:
        for diagonal, basis, block in zip(diagonals, bases, rooted, strict=True):
            diagonal += network.get(_diagonal(basis.turn(block)))
    return Directions(network, bases, _largest(diagonals, count))


def _along_axes(block: Block, layout: Layout) -> dict[str, Array]:
    """The block as vectors along each axis that is worth turning."""
    units = block.outputs.reshape(-1, *layout.axes)
    vectors = {"left": units.mT, "right": units, "inputs": block.inputs}
    return {
        axis: each.reshape(-1, each.shape[-1])
        for axis, each in vectors.items()
        if each is not None and 1 < each.shape[-1] <= WIDEST_AXIS
    }


def _eigenvectors(network: Network, moment: Array) -> Array:
    return network.put(np.linalg.eigh(network.get(moment)).eigenvectors)


def _largest(diagonals: list[np.ndarray], count: int) -> list[tuple[np.ndarray, ...]]:
    flat = np.concatenate([each.ravel() for each in diagonals])
    chosen = np.zeros(len(flat), bool)
    chosen[np.argpartition(-flat, count)[:count]] = True
    masks = np.split(chosen, np.cumsum([each.size for each in diagonals])[:-1])
    return [np.nonzero(m.reshape(each.shape)) for m, each in zip(masks, diagonals, strict=True)]


def _rooted(
    network: Network, jacobian: list[Block], loss: Derivatives, weights: np.ndarray
) -> list[Block]:
    """The Jacobian times a square root of the loss's curvature, so that its Gram matrix is GN's.

    A ReLU's kink bends the loss too, where turning the unit on would make the row's loss worse.
    Training leaves many rows right on such kinks. They count as one more output.
    """
    root = np.sqrt(loss.diagonal * weights).T[..., None]
    if loss.outer is None:
        rooted = [network.put(root) * b.outputs for b in jacobian]
    else:  # A softmax's curvature is the covariance of the classes under its own probabilities.
        root = network.put(root * (np.eye(len(loss.outer)) - loss.outer.T[:, None]))
        rooted = [root @ b.outputs for b in jacobian]
    if any(b.kinks for b in jacobian):
        slopes = network.put((loss.gradient * weights).T)[:, None]
        for i, kinks in enumerate(b.kinks for b in jacobian):
            more = 0 * rooted[i][:, :1]
            if kinks:
                more = (slopes @ kinks.outputs).clip(min=0) ** 0.5 * kinks.roots[:, None]
            rooted[i] = network.xp.concat([rooted[i], more], axis=1)
    return [Block(each, b.inputs) for each, b in zip(rooted, jacobian, strict=True)]


def _diagonal(rooted: Block) -> Array:
    return rooted.total((rooted.outputs**2).sum(1), power=2)
