"""Brings the graph into a plain form, so that later passes have few spellings to match."""

from graph_transforms.rewrite import Rules
from graph_transforms.simplify import activations, algebra, joins, masks, movement, normalization
from graph_transforms.simplify.duplicates import fold_and_merge, merge_equal_weights
from schemas.graph import Graph

RULES = Rules(
    algebra.RULES, activations.RULES, normalization.RULES, movement.RULES, joins.RULES, masks.RULES
)


def simplify(graph: Graph) -> None:
    fold_and_merge(graph)
    RULES.apply(graph)
    fold_and_merge(graph)
    merge_equal_weights(graph)
