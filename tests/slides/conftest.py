import pytest

from tests.support.slide_files import texture


@pytest.fixture(scope="session")
def scene():
    """Generated tissue of 1280 × 1024 px, which every format can hold."""
    image = texture(1280, 1024)
    image.flags.writeable = False
    return image
