import pytest

import raypath
from tests.support.studies import TINY, write_cores


@pytest.fixture(scope="session")
def study(ray, tmp_path_factory):
    """A folder with images/, their dataset in cores/, and a model/ of three folds by two seeds."""
    folder = tmp_path_factory.mktemp("study")
    manifest = write_cores(folder / "images", [f"P{number:02}" for number in range(6)])
    raypath.run_cores(manifest, folder / "cores", precut=True, mpp=2, size=48)
    raypath.run_train(folder / "cores", folder / "model", settings=TINY | {"folds": 3, "seeds": 2})
    return folder
