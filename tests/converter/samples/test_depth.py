"""Pictures of more than 8 bits keep their values."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from converter import convert
from schemas.diagnostics import InputError
from tests.converter.samples.test_pictures import read
from tests.samples import squaring

COLOUR = np.random.default_rng(0).integers(65536, size=(6, 8, 3), dtype=np.uint16)
GREY = COLOUR[..., 0]
DEEP = {
    "16.png": GREY,
    "12.png": GREY >> 4,
    "16.tif": GREY.astype(">u2"),
    "16.pgm": GREY.astype(np.int32),
    "int.tif": GREY.astype(np.int32) * 1000 - 2**24,
    "float.tif": GREY.astype(np.float32) / 65536,
}


def write_png(path, values, colour_type):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, colour_type, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)


def write_tiff(path, order, is_packed):
    data = COLOUR.astype(order + "u2").tobytes()
    data = zlib.compress(data) if is_packed else data
    tags = {256: 8, 257: 6, 258: 16, 259: 8 if is_packed else 1, 262: 2, 273: 8, 277: 3}
    tags |= {278: 6, 279: len(data)}
    table = b"".join(struct.pack(order + "HHIHxx", tag, 3, 1, x) for tag, x in tags.items())
    head = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 8 + len(data))
    path.write_bytes(head + data + struct.pack(order + "H", len(tags)) + table + bytes(4))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", DEEP)
def test_a_deep_picture_calibrates_as_its_values_do(name, channels, tmp_path):
    Image.fromarray(DEEP[name]).save(tmp_path / name)
    source = squaring(f"float[1,{channels},6,8] x")
    options = {"quantize": "int8", "effort": "fast", "verify": False}
    values = np.stack([DEEP[name].astype(np.float32)] * channels)
    wanted = convert(source, calibration=values, **options)
    for resize in ("stretch", "crop", "letterbox"):
        result = convert(source, calibration=tmp_path, pixel_std=1, resize=resize, **options)
        assert result.model == wanted.model
        assert result.report.warnings == wanted.report.warnings


@pytest.mark.parametrize("resize", ["stretch", "crop", "letterbox"])
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(("dtype", "white"), [("u2", 65535), ("i4", 255), ("f4", 1)])
def test_deep_pictures_are_resized_as_others_are(dtype, white, channels, resize, tmp_path):
    pixels = (GREY >> 8).astype(np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    Image.fromarray((pixels * (white / 255)).astype(dtype)).save(tmp_path / "a.tif")
    wanted, _ = read(tmp_path / "a.png", (1, 5, 5, channels), std=255, resize=resize)
    values, remarks = read(tmp_path / "a.tif", (1, 5, 5, channels), std=white, resize=resize)
    np.testing.assert_allclose(values, wanted, atol=1.1 / 255)
    assert remarks == ""


def test_16_bit_colour_keeps_both_bytes(tmp_path):
    write_png(tmp_path / "rgb.png", COLOUR, 2)
    write_png(tmp_path / "rgba.png", np.dstack([COLOUR, GREY]), 6)
    for index, order in enumerate("<><>"):
        write_tiff(tmp_path / f"{index}.tif", order, is_packed=index > 1)
    values, remarks = read(tmp_path, (6, 8, 3), std=1)
    np.testing.assert_array_equal(values, [COLOUR] * 6)
    assert remarks == ""


def test_a_12_bit_pgm_is_not_stretched(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 8 6 4095\n" + (GREY >> 4).astype(">u2").tobytes())
    np.testing.assert_array_equal(read(tmp_path, (6, 8, 1), std=1)[0][0, ..., 0], GREY >> 4)


def test_what_pillow_cuts_is_named(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 8 6 65535\n" + COLOUR.astype(">u2").tobytes())
    write_png(tmp_path / "a.png", COLOUR[..., :2], 4)
    _, remarks = read(tmp_path, (6, 8, 3), std=1)
    assert "cuts these PPM pictures" in remarks
    assert "cuts these PNG pictures" in remarks


def test_a_uint8_input_does_not_wrap(tmp_path):
    Image.fromarray(GREY >> 8).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read(tmp_path, (6, 8, 1), "uint8")[0][0, ..., 0], GREY >> 8)
    assert read(tmp_path, (5, 5, 1), "uint8")[0].mean() == pytest.approx((GREY >> 8).mean(), abs=3)
    Image.fromarray(GREY).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="uint8, which cannot hold"):
        read(tmp_path, (6, 8, 1), "uint8")


def test_scaling_is_judged_by_the_depth(tmp_path):
    Image.fromarray(DEEP["float.tif"]).save(tmp_path / "a.tif")
    assert read(tmp_path, (6, 8, 1), mean=0.5, std=0.25)[1] == ""
    Image.fromarray(GREY).save(tmp_path / "a.tif")
    assert "meant for pixels from 0 to 255" in read(tmp_path, (6, 8, 1), std=255)[1]
    Image.new("L", (8, 6)).save(tmp_path / "b.png")
    assert "b.png has 8 bits and a.tif has more" in read(tmp_path, (6, 8, 1), std=1)[1]
