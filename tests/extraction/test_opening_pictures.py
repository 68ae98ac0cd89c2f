"""Pictures open as a viewer shows them."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from groundtell.data import pictures
from groundtell.data.pictures import open_picture
from groundtell.errors import InputError


def saved(image, kind, **options):
    image.save(encoded := io.BytesIO(), kind, **options)
    return encoded.getvalue()


def test_any_mode_and_rotation_opens_as_a_viewer_shows_it():
    grey = np.full((32, 64), 255, np.uint8)
    grey[:16, :16] = 60
    upright, exif = Image.fromarray(grey), Image.Exif()
    exif[0x0112] = 6
    clear = Image.fromarray(
        np.dstack([np.full_like(grey, 60)] * 3 + [255 * (grey == 60).astype(np.uint8)])
    )
    for data in (
        saved(upright, "PNG"),
        saved(upright.convert("CMYK"), "JPEG"),
        saved(upright.convert("P"), "GIF"),
        saved(Image.fromarray(grey.astype(np.uint16) * 257), "PNG"),
        saved(clear, "PNG"),
        saved(upright.rotate(90, expand=True), "JPEG", exif=exif),
    ):
        np.testing.assert_allclose(np.asarray(open_picture(data)), np.dstack([grey] * 3), atol=4)


def test_an_oversized_picture_is_refused_before_it_is_decoded(monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 99)
    with pytest.raises(InputError, match="Scale it down"):
        open_picture(saved(Image.new("L", (10, 10)), "PNG")[:45])


RAMP = np.arange(256).reshape(16, 16)
DEEP = {
    "floats to 1": np.float32(RAMP / 255),
    "floats to 255": np.float32(RAMP),
    "floats around 0": np.float32(RAMP / 50 - 2),
    "temperatures": np.float32(RAMP / 10 + 280),
    "floats with a gap": np.float32(np.where(RAMP == 0, np.nan, RAMP / 255)),
    "8 bits in 16": np.uint16(RAMP),
    "12 bits in 16": np.uint16(RAMP * 16),
    "16 bits": np.uint16(RAMP * 257),
    "16 bits in 32": np.int32(RAMP * 257),
    "20 bits in 32": np.int32(RAMP * 4096),
    "signed 32 bits": np.int32(RAMP * 2**24 - 2**31),
}


@pytest.mark.parametrize("depth", DEEP)
def test_a_deep_tiff_keeps_its_greys(depth):
    picture = open_picture(saved(Image.fromarray(DEEP[depth]), "TIFF"))
    np.testing.assert_allclose(np.asarray(picture)[..., 0], RAMP, atol=1)


def test_unsigned_32_bits_do_not_wrap():
    signed = saved(Image.fromarray(np.uint32(RAMP * 2**24).view(np.int32)), "TIFF")
    sample_format = struct.pack("<HHI", 339, 3, 1)
    picture = open_picture(signed.replace(sample_format + b"\2", sample_format + b"\1"))
    np.testing.assert_array_equal(np.asarray(picture)[..., 0], RAMP)


def test_colours_that_would_turn_black_are_refused():
    def png(value):
        header, pixel = struct.pack(">IIBBxxx", 1, 1, 16, 2), struct.pack(">xHHH", *[value] * 3)
        chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(pixel), b"IEND")
        framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
        return b"\x89PNG\r\n\x1a\n" + b"".join(framed)

    assert open_picture(png(65535)).getpixel((0, 0)) == (255, 255, 255)
    with pytest.raises(InputError, match="would turn black"):
        open_picture(png(4095))


@pytest.mark.parametrize("stray", [-9999, -3e38, 65535])
def test_a_mark_for_missing_data_leaves_the_other_greys(stray):
    values = np.float32([[stray, *range(256)]])
    picture = open_picture(saved(Image.fromarray(values), "TIFF"))
    np.testing.assert_allclose(np.asarray(picture)[0, 1:, 0], range(256), atol=1)
