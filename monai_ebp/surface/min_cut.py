"""Telling inner pivots from outer ones by a minimum cut of the graph of shell overlaps."""

import networkx as nx
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from monai_ebp.shells.shells import Shells
from monai_ebp.surface.ending_points import shell_batches
from monai_ebp.surface.overlap import neighbouring_pairs, shell_iou

__all__ = ["cut_graph", "inner_shells"]

_INNER, _OUTER = -1, -2
_CAPACITY_STEPS = 10_000  # networkx's flows are exact only for whole numbers
_STRONG_SHARE = 0.6  # of the typical best overlap: an edge this heavy joins two shells of one body
# A thin organ falls into several groups, and the largest group in its box is often a piece of some other organ.
_LEADING_SHARE = 0.6  # of all shells' size
_LARGE_SHARE = 0.1  # of the largest group's


def cut_graph(
    pairs: NDArray[np.intp], weights: NDArray[np.float64], inner: NDArray[np.bool_], inner_cost: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Return the set of nodes that holds `inner` and minimises the weight of the cut edges plus its nodes' costs.

    Args:
        pairs: (E, 2) nodes joined by an edge.
        weights: (E,) price of cutting each edge.
        inner: (N,) nodes known to be inner.
        inner_cost: (N,) price of counting each other node as inner.
    """
    nodes = np.where(inner, _INNER, np.arange(len(inner)))  # merging the known nodes leaves a small graph
    edges = np.concatenate([nodes[pairs], np.column_stack([nodes, np.full_like(nodes, _OUTER)])])
    merged, position = np.unique(np.sort(edges, axis=1), axis=0, return_inverse=True)
    capacities = np.bincount(position.ravel(), np.concatenate([weights, inner_cost])) * _CAPACITY_STEPS
    graph = nx.Graph()
    graph.add_nodes_from([_INNER, _OUTER])
    graph.add_weighted_edges_from(
        (
            (first, second, round(capacity))
            for (first, second), capacity in zip(merged.tolist(), capacities, strict=True)
        ),
        weight="capacity",
    )
    # networkx puts a node that could go either way on the side of the flow's source: make that the outer side.
    _, (_, inner_side) = nx.minimum_cut(graph, _OUTER, _INNER)
    return np.isin(nodes, list(inner_side))


def _largest_body(pairs: NDArray[np.intp], iou: NDArray[np.float64], size: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Return the group of strongly overlapping shells with the greatest total size, or all large ones if none leads."""
    best = np.zeros(len(size))
    np.maximum.at(best, pairs, iou[:, None])
    strong = pairs[iou > _STRONG_SHARE * np.median(best)]
    _, bodies = connected_components(
        coo_array((np.ones(len(strong)), strong.T), shape=(len(size),) * 2), directed=False
    )
    totals = np.bincount(bodies, size)
    if totals.max() >= _LEADING_SHARE * totals.sum():
        return bodies == totals.argmax()
    return totals[bodies] >= _LARGE_SHARE * totals.max()


def inner_shells(shells: Shells, neighbours: int = 12, samples: int = 8192, inner_cost: float = 0.2) -> torch.Tensor:
    """Return (N,) booleans: whether each shell grew from a pivot inside the target.

    A pivot outside a convex body sees it in under half of all directions, so a shell with half its rays collapsed
    is outer from the start. The rest are the nodes of a graph, with neighbouring pivots joined by their shells'
    intersection over union. The cut's source is the largest group of shells that overlap strongly, or all large
    groups if none leads. Without a source, the minimum cut would only snip off the most weakly joined shell.

    Args:
        shells: the shells of one organ.
        neighbours: how many nearest pivots each pivot is joined to.
        samples: points from which overlaps are estimated.
        inner_cost: the capacity from each shell to the sink. A group of shells is kept when the overlaps that join
            it to the inner side sum to more than this for each of its shells.
    """
    keep = torch.zeros(len(shells), dtype=torch.bool, device=shells.radii_mm.device)
    if not len(keep):
        return keep
    open_share = torch.cat([batch.radii_mm.sign().mean(dim=(1, 2)) for batch in shell_batches(shells)])
    candidates = (open_share > 0.5).nonzero()[:, 0]
    if len(candidates):
        shells = shells[candidates]
        pairs = neighbouring_pairs(shells.pivots_world, neighbours)
        iou = shell_iou(shells, pairs, samples)
        body = _largest_body(pairs, iou, shells.radii_mm.mean(dim=(1, 2)).pow(3).cpu().numpy())
        keep[candidates] = torch.from_numpy(cut_graph(pairs, iou, body, np.full(len(body), inner_cost))).to(keep)
    return keep
