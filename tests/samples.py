"""Opens samples as a conversion does."""

from contextlib import contextmanager

from converter.options.groups import Data, Pictures
from converter.samples.sources import open_samples
from converter.samples.storage import open_spool
from schemas.diagnostics import Diagnostics


@contextmanager
def opened(source, ports, limit=500, **pictures):
    """The samples, and what was said about them."""
    data = Data(max_samples=limit, pictures=Pictures(**pictures))
    log = Diagnostics("samples", "calibration")
    with open_spool() as spool:
        yield open_samples(source, ports, data, spool, log), log
