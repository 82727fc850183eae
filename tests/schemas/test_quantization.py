import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.quantization import MinMax, QuantizedType, round_half_away

seeded = settings(derandomize=True, deadline=None, database=None)
reals = st.floats(-1e6, 1e6, width=32)
ranges = st.tuples(reals, reals).map(lambda ends: MinMax(*sorted(ends)))
dtypes = st.sampled_from(["int8", "uint8", "int16"])


@seeded
@given(ranges, dtypes, st.booleans())
def test_zero_is_exact(minmax, dtype, narrow_range):
    grid = QuantizedType.covering(minmax, dtype, narrow_range=narrow_range)
    assert grid.scale > 0
    assert grid.dequantize(grid.quantize(np.zeros(()))) == 0


@seeded
@given(ranges, dtypes, st.booleans())
def test_the_error_within_the_range_is_at_most_half_a_step(minmax, dtype, narrow_range):
    grid = QuantizedType.covering(minmax, dtype, narrow_range=narrow_range)
    values = np.linspace(*minmax, 101)
    error = abs(grid.dequantize(grid.quantize(values)) - values)
    assert error.max() <= grid.scale / 2 + minmax.span * 2e-7  # scales are float32


@seeded
@given(ranges, st.sampled_from(["int8", "uint8", "int16", "int32"]), st.booleans())
def test_values_beyond_the_range_clamp_to_the_bounds(minmax, dtype, narrow_range):
    grid = QuantizedType.covering(minmax, dtype, narrow_range=narrow_range)
    codes = grid.quantize(np.array([-np.inf, -1e30, 1e30, np.inf], np.float32))
    limits = np.iinfo(dtype)
    assert codes.dtype == dtype
    assert codes.tolist() == [limits.min + narrow_range] * 2 + [limits.max] * 2


def test_int64_codes_clamp_without_wrapping():
    low, high = QuantizedType.of("int64", 1e-15).quantize(np.array([-1e9, 1e9])).tolist()
    assert low < -(2**62) and high > 2**62


@seeded
@given(st.floats(-1e3, -1e-3), st.floats(0, 1e3))
def test_narrow_range_moves_the_minimum_up_one_code_and_clamps_there(low, high):
    grid = QuantizedType.covering(MinMax(low, high), "uint8", narrow_range=True)
    assert grid.scale == pytest.approx((high - low) / 254)
    assert abs(grid.dequantize(np.array(1)) - low) <= grid.scale * 0.5001
    assert grid.quantize(np.array(low - 2 * grid.scale)) == 1


@seeded
@given(st.lists(st.floats(1e-3, 10), min_size=3, max_size=3), st.integers(0, 2))
def test_per_axis_is_per_tensor_on_each_slice(scales, axis):
    values = np.random.default_rng(0).standard_normal((3, 3, 3))
    grid = QuantizedType.of("int8", scales, [-5, 0, 7], axis)
    codes = grid.quantize(values)
    for index, pair in enumerate(zip(scales, grid.zero_points, strict=True)):
        single, part = QuantizedType.of("int8", *pair), codes.take(index, axis)
        assert (part == single.quantize(values.take(index, axis))).all()
        assert (grid.dequantize(codes).take(index, axis) == single.dequantize(part)).all()


def test_ties_round_away_from_zero():
    assert round_half_away([-2.5, -0.5, 0.4, 0.5, 1.5, 2.5]).tolist() == [-3, -1, 0, 1, 2, 3]


@pytest.mark.parametrize("bounds", [(-129, 127), (-128, 128), (5, 5)])
def test_bounds_must_be_a_range_within_the_type(bounds):
    with pytest.raises(ValueError, match="no int8 range"):
        QuantizedType.of("int8", 1.0, bounds=bounds)
