import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real slides and tiles, which is not part of the repository."""
    folder = os.environ.get("RAYPATH_TEST_DATA")
    if not folder:
        pytest.skip("set RAYPATH_TEST_DATA to the folder of real test data")
    return Path(folder).resolve()
