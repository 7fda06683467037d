"""Metadata, written by Pillow and read by us, and the other way round."""

import struct

import numpy as np
import pytest
from pictures import SRGB, encoded, opened, smooth

from tensorkit.io import Metadata, read_metadata, write_image


def with_jfif_density(unit, across, down):
    data = encoded(smooth(4, 6), "jpeg")
    return data[:13] + struct.pack(">BHH", unit, across, down) + data[18:]


@pytest.mark.parametrize(
    ("data", "dpi"),
    [
        (with_jfif_density(1, 300, 150), (300, 150)),
        (with_jfif_density(2, 100, 50), (254, 127)),
        (with_jfif_density(0, 100, 50), None),
        (encoded(smooth(4, 6), "png", dpi=(254, 127)), (254, 127)),
        (encoded(smooth(4, 6), "png"), None),
        (encoded(smooth(4, 6), "tiff", tiffinfo={282: 300, 283: 150.5, 296: 2}), (300, 150.5)),
        (encoded(smooth(4, 6), "tiff", tiffinfo={282: 100, 283: 50, 296: 3}), (254, 127)),
        (encoded(smooth(4, 6), "tiff", tiffinfo={282: 100, 283: 50}), (100, 50)),
        (encoded(smooth(4, 6), "tiff", tiffinfo={282: 100, 283: 50, 296: 1}), None),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value),
)
def test_dpi_is_read_in_every_unit(tmp_path, data, dpi):
    (path := tmp_path / "in").write_bytes(data)
    assert opened(path).info.get("dpi") == pytest.approx(dpi)
    assert read_metadata(path).dpi == pytest.approx(dpi)


@pytest.mark.parametrize("format", ["jpeg", "png", "tiff"])
def test_pillow_reads_the_dpi_and_profile_that_we_write(tmp_path, format):
    write_image(
        tmp_path / "a", smooth(4, 6), metadata=Metadata(dpi=(254, 127), icc_profile=SRGB), format=format
    )
    info = opened(tmp_path / "a").info
    assert np.float64(info["dpi"]) == pytest.approx([254, 127])
    assert info["icc_profile"] == SRGB
