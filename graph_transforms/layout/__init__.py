"""Removes transposes by letting ops run in other axis orders. The results never change.

Every op that allows it gets a label, the order in which it runs. Labels start as the source's
order, and improve by minimum cuts, with the elements that are moved as the cost.
"""

from graph_transforms.layout.apply import apply_labels
from graph_transforms.layout.problem import Problem
from graph_transforms.layout.search import best_labels
from schemas.graph import Graph


def optimize_layout(graph: Graph) -> None:
    problem = Problem(graph)
    apply_labels(graph, problem, best_labels(problem))
