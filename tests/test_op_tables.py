"""The page of supported ops says what the code does."""

import onnx

from tools.make_op_tables import BY_ONNX_RELEASE, PAGE, page


def test_the_page_is_current():
    written, current = PAGE.read_text(), page()
    if f"{BY_ONNX_RELEASE} {onnx.__version__}\n" not in written:
        written, current = (text.partition(BY_ONNX_RELEASE)[0] for text in (written, current))
    assert written == current, "Run `python tools/make_op_tables.py`."
