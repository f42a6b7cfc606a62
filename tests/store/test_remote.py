import pickle
import stat
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

import raypath
from raypath.annotations.read import read_annotations
from raypath.errors import SlideError, UsageError
from raypath.extract.describe import describe
from raypath.io import lease
from raypath.io.buckets import StorageError, bucket
from raypath.io.cache import cache_folder, locked
from raypath.io.files import as_path, content_digest, on_disk, stamp, stamps, write_atomic
from raypath.recipes.load import load_recipe
from raypath.runtime.isolation import Child
from raypath.slides.files import slide_on_disk
from raypath.store.manifest import Source, find_sources
from raypath.store.output import claim, is_running
from tests.support.annotation_files import blank_slide, whole
from tests.support.s3 import SECRET, s3  # noqa: F401
from tests.support.slide_files import texture, write_slide
from tests.support.vendor_files import write_dicom, write_mrxs

# ruff: noqa: F811


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("RAYPATH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


def test_a_uri_survives_text_pickling_and_joining(tmp_path):
    path = as_path("s3://lab/slides/ü #1?.svs")
    assert as_path(str(path)) == pickle.loads(pickle.dumps(path)) == tmp_path / path == path
    assert (path.name, path.suffix, str(path.parent)) == ("ü #1?.svs", ".svs", "s3://lab/slides")
    assert str(as_path("gs://lab/a/") / "../../b.csv") == "gs://lab/b.csv"
    assert path / tmp_path == tmp_path
    for wrong in ("s3://key:hidden@lab/a", "s3://key:hid/den@lab/a", "https://me:hidden@lab/a"):
        with pytest.raises(UsageError, match="s3://") as caught:
            as_path(wrong)
        assert "hid" not in str(caught.value)


def test_folders_globs_and_manifests_name_the_same_slides_as_on_disk(s3, tmp_path):
    names = ["a.svs", "a.png", "b/c.tif", "b/d/e.svs", "m.mrxs", "m/x.jpg", "masks/k.png", ".h/i.svs", "dicom.1/1.dcm"]
    for name in [*names, "out/.raypath/files.txt", "out/overlays/a.jpg", *(f"many/{n}.png" for n in range(25))]:
        write_atomic(tmp_path / name, name)
    write_atomic(tmp_path / "b/list.csv", "path,annotation\n../a.svs,a.xml\n../dicom.1,\nd\\e.svs,\n")
    remote = s3.copy(tmp_path)
    for given in ("", "b", "*.svs", "**/*.svs", "b/*/[e].svs", "b/**", "**/d/*", "b/list.csv", "b/c.tif"):
        here, there = (find_sources(str(folder / given)) for folder in (tmp_path, remote))
        assert here[1] == there[1]
        assert [(one.slide_id, one.path.resolve().relative_to(tmp_path).as_posix()) for one in here[0]] == [
            (one.slide_id, one.path.relative_to(remote).as_posix()) for one in there[0]
        ]
    paths = [remote / f"many/{n}.png" for n in range(26)] + [remote / "m.mrxs", remote / "dicom.1"]
    assert stamps(paths) == {path: stamp(path) for path in paths}
    assert [len(stamp(path)) for path in paths[-4:]] == [1, 0, 1, 1]


def test_slides_and_masks_read_as_on_disk(s3, tmp_path):
    image = texture(1024, 768)
    write_slide(tmp_path / "a.svs", image)
    write_mrxs(tmp_path / "b.mrxs", image)
    write_dicom(tmp_path / "c", image)
    (tmp_path / "cut.svs").write_bytes((tmp_path / "a.svs").read_bytes()[:100])
    mask = np.random.default_rng(0).integers(0, 2, (100, 200), np.uint8)
    Image.fromarray(mask).save(tmp_path / "mask.png")
    remote = s3.copy(tmp_path)
    for name in ("a.svs", "b.mrxs", "c", f"c/{next((tmp_path / 'c').iterdir()).name}"):
        with raypath.open_slide(tmp_path / name) as here, raypath.open_slide(f"{remote}/{name}") as there:
            assert (here.downsamples, here.mpp) == (there.downsamples, there.mpp)
            assert np.array_equal(here.read(50, 60, 300, 200), there.read(50, 60, 300, 200))
        assert content_digest(tmp_path / name) == content_digest(remote / name)
    for name in ("cut.svs", "absent.svs"):
        with pytest.raises(SlideError, match=f"^{remote}/{name}: "):
            raypath.open_slide(f"{remote}/{name}")
    with read_annotations(remote / "mask.png", blank_slide(), mask_values={0: "background", 1: "tumor"}) as labels:
        assert np.array_equal(whole(labels), mask)


def test_a_vms_slide_brings_only_the_files_that_it_names(s3):
    folder = s3.new_folder()
    write_atomic(folder / "a.vms", "[Virtual Microscope Specimen]\r\nImageFile=a 1.jpg\r\nMapFile=a_map.jpg\r\n")
    for name in ("a 1.jpg", "a_map.jpg", "b.jpg"):
        write_atomic(folder / name, name)
    with slide_on_disk(folder / "a.vms") as local:
        assert sorted(path.name for path in local.parent.iterdir()) == ["a 1.jpg", "a.vms", "a_map.jpg"]


def test_a_recipe_extends_its_neighbour(s3):
    folder = s3.new_folder()
    write_atomic(folder / "base.yaml", "extends: tiles\nmpp: 3")
    write_atomic(folder / "more/own.yaml", "extends: ../base.yaml\nsize: 64")
    assert load_recipe(f"{folder}/more/own.yaml").pick("mpp", "size") == {"mpp": 3, "size": 64}


def test_the_cache_is_private_fresh_and_drops_the_oldest_that_is_not_in_use(s3, monkeypatch):
    monkeypatch.setenv("RAYPATH_CACHE_GB", "3e-6")
    folder, copies = s3.new_folder(), {}
    for name in "abcd":
        write_atomic(folder / name, name * 1000)
    with on_disk(folder / "a") as copies["a"]:
        for name in "bcbd":
            with on_disk(folder / name) as copies[name]:
                assert copies[name].read_text() == name * 1000
        assert [name for name, path in copies.items() if path.exists()] == ["a", "b", "d"]
        write_atomic(folder / "a", "A" * 1000)  # within the same second, and of the same size
        with on_disk(folder / "a") as new:
            assert (new.read_text(), copies["a"].read_text()) == ("A" * 1000, "a" * 1000)
    assert stat.S_IMODE(cache_folder().stat().st_mode) == 0o700


def test_waiting_for_a_download_is_no_hang(s3, tmp_path):
    write_slide(tmp_path / "a.svs", texture(512, 512))
    source = Source("a", s3.copy(tmp_path) / "a.svs")
    with closing(Child(describe, 1, 1.5)) as child:
        messages = child.run([source])
        with locked(cache_folder() / "lock"):
            next(messages)
            until = time.monotonic() + 2
            while time.monotonic() < until:
                assert next(messages)[1] == []
        assert list(messages)[-1][1].status == "ok"


def test_a_wrong_bucket_or_key_is_a_wrong_call(s3, monkeypatch):
    with pytest.raises(UsageError, match="s3://absent: there is no such bucket"):
        raypath.run_tile("s3://absent/a.svs", s3.new_folder())
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{SECRET}-wrong")
    bucket.cache_clear()
    with pytest.raises(UsageError, match=r"access was refused.*AWS_SECRET_ACCESS_KEY") as caught:
        raypath.read_status(s3.new_folder())
    bucket.cache_clear()
    assert SECRET not in str(caught.value)


def test_a_second_job_is_refused_until_the_first_is_killed(s3):
    out = s3.new_folder()
    code = "from raypath.store.output import claim; from raypath.io.files import as_path; import time\n"
    code += f"with claim(as_path('{out}'), 'tile', {{}}, False): print(flush=True); time.sleep(100)"
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as first:
        try:
            first.stdout.readline()
            assert is_running(out)
            with pytest.raises(UsageError, match="Another raypath job"), claim(out, "tile", {}, False):
                pass
        finally:
            first.kill()
    assert not is_running(out)
    with claim(out, "tile", {}, False):
        assert len(list(out.glob(".raypath/lease-*"))) == 1
    assert not list(out.glob(".raypath/lease-*"))


def test_on_another_machine_a_silent_lease_ends_and_its_holder_stops(s3, monkeypatch, tmp_path):
    out = s3.new_folder()
    monkeypatch.setattr(lease, "BEAT_S", 0.2)
    with claim(out, "tile", {}, False) as (first, _):
        monkeypatch.setenv("RAYPATH_CACHE_DIR", str(tmp_path))
        with pytest.raises(UsageError, match="Another raypath job"), claim(out, "tile", {}, False):
            pass
        first.write("a", "first")
        monkeypatch.setattr(lease, "LIFE_S", 0.9)
        with first.require_lease.__self__.turn, claim(out, "tile", {}, False) as (second, _):  # as if it slept
            second.write("a", "second")
        with pytest.raises(StorageError, match="another has taken over"):
            first.write("a", "late")
    assert (out / "a").read_bytes() == b"second"
