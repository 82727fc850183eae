"""Leaves only what LiteRT has kernels for, or says what is in the way."""

from graph_transforms.legalize.empties import remove_empties
from graph_transforms.legalize.erf import expand_erf
from graph_transforms.legalize.kernels import fit_kernels
from graph_transforms.legalize.ranks import merge_axes
from graph_transforms.legalize.sizes import compute_sizes
from graph_transforms.legalize.subgraphs import copy_borrowed_results
from schemas.diagnostics import UnsupportedError
from schemas.graph import Model


def legalize(model: Model) -> list[str]:
    """Returns warnings."""
    findings = []
    for graph in model.graphs():
        expand_erf(graph)
        remove_empties(graph)
        merge_axes(graph)
        compute_sizes(graph)
        findings += fit_kernels(graph)
        if graph not in model.signatures.values():
            copy_borrowed_results(graph)
    findings = list(dict.fromkeys(findings))
    if errors := [finding for finding in findings if finding.severity == "error"]:
        raise UnsupportedError("TFLite has no kernels for parts of this model:", errors)
    return [str(finding) for finding in findings]
