"""What an importer reports of a node that it cannot lower."""

from schemas.diagnostics import Finding
from schemas.dims import Undecidable
from schemas.graph import Origin

CUT = "Replace it in the source, or cut the graph around it with `inputs` and `outputs`."
PIN = "Pin the open dimensions with `input_shapes`."


def finding_of(error: Exception, origin: Origin, context: str = "") -> Finding:
    if isinstance(error, Undecidable):
        return Finding("open-dimension", str(origin), f"{context}{error}", PIN)
    return Finding("unsupported-op", str(origin), f"{context}{error}", CUT)
