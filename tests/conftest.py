import gc
import os

import pytest

# Every conversion in the tests checks its graphs after the import and after each pass.
os.environ["TOUCAN_CHECK_IR"] = "1"


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """A conversion ends with a search for garbage, which need not go through all the tests."""
    gc.freeze()
