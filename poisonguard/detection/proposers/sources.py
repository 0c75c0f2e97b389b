"""Sources and periods whose answers or features stand apart from those of the others."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from poisonguard.data.periods import grouped
from poisonguard.detection.context import SearchContext
from poisonguard.detection.proposal import Proposal, Shape, raised
from poisonguard.utils.statistics import robust_spread

FEWEST, LARGEST = 5, 0.5
MOST_ROWS = 200_000  # Rows heard, which leaves a thousand sources 200 each.
MARGIN = 1.5  # Standard errors beyond the largest that chance gives among the tests made.
CANDIDATES = 8
BAR = 0.5


def sources(context: SearchContext) -> Iterator[Proposal]:
    if context.data.provenance is None:
        return
    rows = np.sort(context.order[context.present[context.order]][:MOST_ROWS])
    heard = context.flexible.on(rows)
    if heard.answers.values is None:
        misses = heard.answers.targets - heard.chances.T
    else:
        misses = np.clip(heard.residual, -4, 4)[:, None]
    measures = {"answers that like rows elsewhere contradict": np.c_[heard.surprise, misses]}
    if not context.points.is_sparse:
        measures["values unlike the others', and answers that do not fit them"] = (
            context.points.ranked[rows]
        )
    for name, column in context.data.provenance.items():
        codes, labels = grouped(column)
        for how, values in measures.items():
            for group, clear in _standing_apart(codes[rows], values):
                members = context.rows[codes[context.rows] == group]
                reason = f"All from one {name!r}, with {how}."
                where = f"{name} = {labels[group]}"
                shape: Shape = "clear" if clear else "ambiguous"
                bar = raised(BAR, members)
                yield Proposal(members, "source", reason, shape, bar, columns=(name,), where=where)


def _standing_apart(codes: np.ndarray, values: np.ndarray) -> Iterator[tuple[int, bool]]:
    """Groups with a mean further from the typical group's than honest groups differ."""
    groups, codes, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    members = sparse.csr_matrix((1 / sizes[codes], (codes, np.arange(len(codes)))))
    large = sizes >= FEWEST
    if large.sum() < 2:
        return
    means = (members @ values)[large]
    groups, sizes = groups[large], sizes[large]
    noise = values.var(axis=0) / sizes[:, None] + 1e-12
    # With under four groups there is no typical one: the largest stands in, and none is clear.
    few = len(groups) < 4
    typical = means[sizes.argmax()] if few else np.median(means, axis=0)
    between = 0 if few else np.maximum(robust_spread(means) ** 2 - np.median(noise, axis=0), 0)
    scores = (np.abs(means - typical) / np.sqrt(noise + between)).max(axis=1)
    needed = np.sqrt(2 * np.log(means.size)) + MARGIN
    for place in np.argsort(-scores)[:CANDIDATES]:
        if scores[place] > needed and sizes[place] <= LARGEST * len(codes):
            yield int(groups[place]), not few
