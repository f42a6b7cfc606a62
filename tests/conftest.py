import os
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

import raypath
from tests.support.economy import ECONOMY

os.environ.update(ECONOMY)
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """The browsers' tests mostly wait. They go first, while CI's other checks can use the cores."""
    items.sort(key=lambda item: item.path.parent.name != "review")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real slides and tiles, which is not part of the repository."""
    folder = os.environ.get("RAYPATH_TEST_DATA")
    if not folder:
        pytest.skip("set RAYPATH_TEST_DATA to the folder of real test data")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep the tests' MLflow store and cached timings out of the user's folders."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")))
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setenv("XDG_CONFIG_HOME", str(home / "config"))
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{home / 'mlflow.db'}")
        patch.delenv("RAY_ADDRESS", raising=False)
        yield home


@pytest.fixture(scope="session")
def ray(private_home):
    """One real Ray for all tests that run jobs in this process.

    Starting workers is most of a small job's cost, so these get one. Commands get all, as does `all_workers`.
    """
    with raypath.ray_session(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAYPATH_MAX_WORKERS", "1")
        yield


@pytest.fixture
def all_workers(ray, monkeypatch):
    monkeypatch.delenv("RAYPATH_MAX_WORKERS")


@pytest.fixture
def no_charts(monkeypatch):
    """Rendering charts takes most of a small job's time. For a job whose kinds of chart another test renders."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, file, **__: file.write(b"not rendered"))


@pytest.fixture(scope="session", autouse=True)
def footprints_are_whole():
    """Whatever a job of these tests writes must be in its footprint, or a clash would be found too late."""
    from raypath.runtime import job

    claim = job.claim

    @contextmanager
    def checked(folder, name, settings, overwrite, footprint):
        with claim(folder, name, settings, overwrite, footprint) as (output, earlier):
            before = output.written.names()
            yield output, earlier
            new = {name for name in output.written.names() - before if not name.endswith(("run.json", ".raypath"))}
            assert not footprint or new <= set(footprint.found_in(folder))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(job, "claim", checked)
        yield
