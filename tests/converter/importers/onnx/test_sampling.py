import numpy as np
import pytest

from tests.onnx_models import assert_matches, model
from tests.quantized import normal


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align", [0, 1])
def test_grid_sample_far_outside_and_with_open_sizes(mode, padding, align):
    attributes = f'mode="{mode}", padding_mode="{padding}", align_corners={align}'
    text = f"""(float[N,2,H,W] x, float[N,A,B,2] g) => (float[N,2,A,B] y) {{
        y = GridSample<{attributes}>(x, g) }}"""
    assert_matches(model(text, 20), {"x": normal(2, 2, 4, 5), "g": normal(2, 3, 7, 2) * 2})


def test_grid_sample_of_a_volume():
    text = (
        "(float[2,2,3,1,4] x, float[2,2,3,2,3] g) => (float[2,2,2,3,2] y) { y = GridSample(x, g) }"
    )
    assert_matches(model(text, 20))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("opset", [11, 17])
def test_roi_align(mode, ratio, opset):
    attributes = f'mode="{mode}", sampling_ratio={ratio}, output_height=2, output_width=3'
    text = f"""(float[2,3,9,8] x, float[R,4] r, int64[R] i) => (float[R,3,2,3] y) {{
        y = RoiAlign<{attributes}, spatial_scale=0.5>(x, r, i) }}"""
    boxes = np.float32([[0, 0, 15, 17], [3.3, 2.1, 4, 9], [-9, 4, 30, 41], [5, 5, 5, 5]])
    inputs = {"x": normal(2, 3, 9, 8), "r": boxes, "i": np.int64([1, 0, 1, 0])}
    assert_matches(model(text, opset), inputs)


def test_deformable_convolution_with_groups_and_a_mask():
    text = """(float[2,4,5,6] x, float[2,24,3,4] o, float[2,12,3,4] m) => (float[2,6,3,4] y) {
        y = DeformConv<group=2, offset_group=2, strides=[2,1], dilations=[1,2], pads=[1,1,0,1]>
            (x, w, o, c, m) }"""
    assert_matches(model(text, 22, w=normal(6, 2, 2, 3), c=normal(6)))


@pytest.mark.parametrize("order", [0, 1])
def test_positions_of_maxima(order):
    attributes = f"kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1], storage_order={order}"
    text = f"""(float[N,3,5,7] x) => (float[N,3,3,4] y, int64[N,3,3,4] i) {{
        y, i = MaxPool<{attributes}>(x) }}"""
    assert_matches(model(text))


def test_unpooling_overlapping_windows():
    text = """(float[2,2,5,5] x) => (float[2,2,5,5] y) {
        p, i = MaxPool<kernel_shape=[3,3], strides=[2,2]>(x)
        y = MaxUnpool<kernel_shape=[3,3], strides=[2,2]>(p, i) }"""
    assert_matches(model(text))


def test_columns_add_up_into_a_picture():
    text = """(float[2,12,8] x) => (float[2,2,4,5] y) {
        y = Col2Im<pads=[1,0,0,1], strides=[2,1]>(x, picture, block) }"""
    assert_matches(model(text, 18, picture=[4, 5], block=[2, 3]))


@pytest.mark.parametrize("attributes", ["sorted=0", "sorted=1", "axis=1", "axis=0, sorted=0"])
def test_unique(attributes):
    text = f"""(int64[2,9] x) => (int64[] y, int64[U] f, int64[N] i, int64[U] c) {{
        y, f, i, c = Unique<{attributes}>(x) }}"""
    assert_matches(model(text))
