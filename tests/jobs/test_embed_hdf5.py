import h5py
import numpy as np
import pytest

import raypath
from raypath.store.dataset import open_dataset, open_datasets
from raypath.store.hdf5 import read_header, require_finite
from raypath.tasks.embedding.importing import as_datasets, find_hdf5
from tests.support.studies import write_rows

FEATURES = np.random.default_rng(0).normal(size=(5, 8)).astype(np.float32)
COORDS = np.arange(10, dtype=np.int32).reshape(5, 2) * 512
TRIDENT = {"patch_size": 256, "patch_size_level0": 512, "level0_magnification": 40, "target_magnification": 20}


def write(path, features=FEATURES, coords=COORDS, stated=(), encoder=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in (("features", features), ("coords", coords)):
            if values is not None:
                file[name] = values
        if stated:
            file["coords"].attrs.update(stated)
        if encoder:
            file["features"].attrs["encoder"] = encoder
    return path


def test_files_of_either_layout_become_a_dataset_without_being_copied(tmp_path):
    write(tmp_path / "h5/trident.h5", stated=TRIDENT, encoder="uni_v1")
    write(tmp_path / "h5/clam.h5", FEATURES.astype(np.float16))
    write(tmp_path / "h5/bare.h5", coords=None)
    write(tmp_path / "h5/nan.h5", np.where(FEATURES > 1, np.nan, FEATURES))
    (tmp_path / "h5/cut.h5").write_bytes((tmp_path / "h5/clam.h5").read_bytes()[:900])
    table = [{"path": f"h5/{path.name}", "label": path.stem} for path in sorted((tmp_path / "h5").iterdir())]
    outcome = raypath.run_embed(write_rows(tmp_path / "list.csv", table), tmp_path / "out")

    problems = {slide.slide_id: slide.message for slide in outcome.problems}
    assert problems.keys() == {"nan", "cut"}
    assert "NaN" in problems["nan"]
    assert "damaged" in problems["cut"]
    recipe = open_dataset(tmp_path / "out", "embed").recipe
    assert (recipe.mpp, recipe.size, recipe.network.encoder) == (0.5, 256, "UNI")
    bags = {bag.label: bag for bag in raypath.iter_features(tmp_path / "out")}
    assert {label: bag.side for label, bag in bags.items()} == {"trident": 512, "clam": None, "bare": None}
    assert bags["bare"].corners is None
    assert bags["clam"].features.dtype == np.float32
    np.testing.assert_allclose(bags["clam"].features, FEATURES, atol=2e-3)
    np.testing.assert_array_equal(bags["trident"].corners, COORDS)
    assert not any(FEATURES[0].tobytes() in path.read_bytes() for path in (tmp_path / "out/shards").iterdir())

    write(tmp_path / "h5/bare.h5", FEATURES + 1, coords=None)
    with pytest.raises(raypath.RaypathError, match="has gone or changed"):
        raypath.read_features(tmp_path / "out", "bare")


def test_a_training_gets_a_dataset_of_a_folder_of_files(tmp_path):
    write(tmp_path / "h5/a.h5")
    (tmp_path / "h5/labels.csv").write_text("slide_id,label\na,tumor\n")
    (dataset,) = open_datasets(as_datasets(tmp_path / "h5", None))
    assert [source.slide_id for source in dataset.sources()] == ["a"]
    assert as_datasets(dataset.folder, None) == dataset.folder
    assert [source.slide_id for source in find_hdf5(tmp_path / "h5/*.h5").sources] == ["a"]
    (tmp_path / "h5/a.svs").touch()
    assert find_hdf5(tmp_path / "h5") is None


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"features": FEATURES[:, :4]}, "8 features a tile in a.h5, 4 features a tile in b.h5"),
        ({"encoder": "virchow"}, "Virchow as the encoder in b.h5"),
        ({"stated": TRIDENT | {"target_magnification": 10}}, "1.0 µm/px in b.h5"),
    ],
)
def test_files_that_were_not_made_alike_are_refused(tmp_path, other, message):
    write(tmp_path / "h5/a.h5", stated=TRIDENT, encoder="uni_v1")
    write(tmp_path / "h5/b.h5", **other)
    with pytest.raises(raypath.UsageError, match=message):
        raypath.run_embed(tmp_path / "h5", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_wrong_folders_and_options_are_refused(tmp_path):
    write(tmp_path / "clam/patches/a.h5", features=None, stated={"patch_size": 256, "patch_level": 0})
    good = write(tmp_path / "clam/h5_files/a.h5")
    (tmp_path / "b.svs").touch()
    for given, options, message in [
        (tmp_path / "clam/patches", {}, "places of patches, but no features"),
        (tmp_path / "clam", {}, "such as .*h5_files"),
        ([good, tmp_path / "b.svs"], {}, "cannot go together with slides"),
        (tmp_path / "none.h5", {}, "no such file"),
        (good, {"mpp": 1}, "hold features already"),
    ]:
        with pytest.raises(raypath.UsageError, match=message):
            raypath.run_embed(given, tmp_path / "out", **options)


def test_a_file_that_is_no_bag_or_points_to_another_file_is_refused(tmp_path):
    other = str(write(tmp_path / "other.h5"))
    layout = h5py.VirtualLayout((5, 8), np.float32)
    layout[:] = h5py.VirtualSource(other, "features", (5, 8))
    (tmp_path / "raw").write_bytes(FEATURES.tobytes())
    external = [(str(tmp_path / "raw"), 0, FEATURES.nbytes)]
    cases = [
        (lambda file: file.update(features=h5py.ExternalLink(other, "features")), "are not read"),
        (lambda file: file.update(features=FEATURES, coords=h5py.ExternalLink(other, "coords")), "are not read"),
        (
            lambda file: file.update(far=h5py.ExternalLink(other, "/"), features=h5py.SoftLink("/far/features")),
            "not read",
        ),
        (lambda file: file.create_virtual_dataset("features", layout), "are not read"),
        (lambda file: file.create_dataset("features", (5, 8), np.float32, external=external), "are not read"),
        (lambda file: file.create_dataset("features", (10**7, 1024), np.float32, chunks=True), "limits are"),
        (lambda file: file.create_dataset("features", (5, 8), np.float32), "never written"),
        (lambda file: file.update(features=FEATURES[:0]), "holds no tiles"),
        (lambda file: file.update(features=FEATURES[0]), "slide encoder"),
        (lambda file: file.update(features=[b"text"]), "holds no numbers"),
        (lambda file: file.update(features=FEATURES, coords=COORDS[:4]), "coords of the shape"),
        (lambda file: file.update(embeddings=FEATURES), "no dataset named"),
    ]
    for fill, message in cases:
        with h5py.File(tmp_path / "a.h5", "w") as file:
            fill(file)
        with pytest.raises(raypath.SlideError, match=message):
            read_header(tmp_path / "a.h5")
    with pytest.raises(raypath.SlideError, match="infinite"):
        require_finite(write(tmp_path / "a.h5", FEATURES.astype(np.float64) * 1e300))
    assert read_header(write(tmp_path / "a.h5", stated={"patch_size": "?", "target_magnification": 0})).mpp is None
