import io

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from viewsphere.io.png import encode_png


@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.sampled_from([(np.uint8, (3,)), (np.uint8, ()), (np.uint16, ())]),
    st.sampled_from(["noise", "ramp", "few values"]),
    st.integers(0, 1000),
)
def test_two_other_decoders_get_every_value_back(height, width, kind, content, seed):
    dtype, channels = kind
    values = np.random.default_rng(seed).integers(0, 65536, (height, width, *channels))
    if content == "ramp":
        values = (values % 3).cumsum(0).cumsum(1)
    elif content == "few values":
        values = values % 3 * 21845
    image = values.astype(dtype)[:, ::-1]  # not contiguous, as a crop is not
    data = encode_png(image)
    Image.open(io.BytesIO(data)).verify()
    np.testing.assert_array_equal(np.array(Image.open(io.BytesIO(data))), image)
    decoded = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(decoded[..., ::-1] if channels else decoded, image)


@pytest.mark.parametrize(
    "name",
    [
        "test_primesense/20/rgb/0013.png",
        "test_primesense/20/depth/0013.png",
        "test_primesense/05/rgb/0173.png",
        "train_primesense/02/rgb/0000.png",
    ],
)
def test_real_images_are_no_larger_than_opencvs(shared, name):
    image = cv2.imread(str(shared / "data/tless" / name), cv2.IMREAD_UNCHANGED)
    assert len(encode_png(image)) <= len(cv2.imencode(".png", image)[1])
