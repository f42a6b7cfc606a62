import io
import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import tifffile
import torch
from PIL import Image
from torchvision.datasets import ImageFolder

import raypath
from tests.support.annotation_files import box, feature, geojson
from tests.support.slide_files import texture, write_slide
from tests.support.studies import rows

pytestmark = pytest.mark.usefixtures("ray")


def spot(name, *edges):
    return feature(name, [box(*edges)])


@pytest.fixture(scope="module")
def annotated(ray, tmp_path_factory):
    """Slides a and b have different classes, and c has no annotation file."""
    folder = tmp_path_factory.mktemp("annotated")
    (folder / "slides").mkdir()
    (folder / "drawn").mkdir()
    for seed, name in enumerate("abc"):
        write_slide(folder / f"slides/{name}.svs", texture(1400, 1100, seed), mpp=0.25, downsamples=(1, 4))
    cell = feature("Stroma", [box(300, 200, 340, 240)], objectType="cell")
    (folder / "drawn/a.geojson").write_text(geojson(spot("Tumour", 200, 100, 900, 700), cell))
    (folder / "drawn/b.geojson").write_text(
        geojson(spot("Stroma", 0, 0, 300, 300), spot("tumor", 1200, 900, 1220, 920))
    )
    outcome = raypath.run_tile(folder / "slides", folder / "out", annotations=folder / "drawn", size=128, stride=96)
    assert any("without an annotation file" in note for note in outcome.notes)
    return folder


def test_labels_lie_where_they_were_drawn_and_a_slide_without_a_file_has_none(annotated):
    truth = {name: np.zeros((1400, 1400), np.uint8) for name in "ab"}
    truth["a"][50:350, 100:450], truth["b"][:150, :150], truth["b"][450:460, 600:610] = 2, 1, 2
    for tile in raypath.iter_tiles(annotated / "out"):
        assert tile.classes == ("background", "stroma", "tumor")
        if tile.slide_id == "c":
            assert (tile.mask, tile.label, tile.soft_labels(32).max()) == (None, None, 0)
        else:
            expected = truth[tile.slide_id][tile.y // 2 :, tile.x // 2 :][:128, :128]
            np.testing.assert_array_equal(tile.mask, expected)
            np.testing.assert_allclose(tile.soft_labels(32)[2], (expected == 2).reshape(4, 32, 4, 32).mean((1, 3)))
    areas = [row["area_mm2_tumor"] for row in rows(annotated / "out/slides.csv")]
    assert areas == ["0.02625", "2.5e-05", ""]
    (exported,) = json.loads((annotated / "out/geojson/a.geojson").read_text())["features"]
    assert exported["properties"]["classification"]["name"] == "tumor"
    assert (annotated / "out/asap/a.xml").exists()


def test_the_slides_remark_counts_what_was_left_out(annotated):
    first = rows(annotated / "out/slides.csv")[0]
    assert "Skipped 1 shape (cells: 1)." in first.values()
    assert first["shapes_skipped"] == "1"


def test_tiles_filter_by_slide_and_class(annotated):
    found = [(tile.x, tile.y) for tile in raypath.iter_tiles(annotated / "out", slides="b", classes="Tumour")]
    assert found == [(960, 768), (1152, 768)]
    both = raypath.read_tiles(annotated / "out", slides="b", classes=["tumor"]).take_all()
    assert sorted((row["x"], row["y"]) for row in both) == found
    assert all((row["mask"] == 2).any() for row in both)
    with pytest.raises(raypath.UsageError, match="Did you mean 'stroma'"):
        raypath.iter_tiles(annotated / "out", classes="strom")


def test_the_pytorch_dataset_gives_the_same_tiles_in_any_order(annotated):
    tiles, dataset = list(raypath.iter_tiles(annotated / "out")), raypath.TileDataset(annotated / "out")
    assert len(dataset) == len(tiles)
    for index in np.random.default_rng(0).permutation(len(tiles))[:40]:
        image, target = dataset[index]
        np.testing.assert_array_equal(image.permute(1, 2, 0), tiles[index].image)
        assert target == (-100 if tiles[index].slide_id == "c" else dataset.classes.index(tiles[index].label))
    soft = raypath.TileDataset(annotated / "out", classes="stroma", label_stride=16)
    images, targets = next(iter(torch.utils.data.DataLoader(soft, batch_size=4, shuffle=True)))
    assert (len(soft), images.shape, targets.shape) == (4, (4, 3, 128, 128), (4, 3, 8, 8))


def test_an_export_is_an_image_folder(annotated, tmp_path):
    tiles = list(raypath.iter_tiles(annotated / "out", slides=["a", "b"]))
    assert raypath.export_tiles(annotated / "out", tmp_path / "x", slides=["a", "b"], masks=tmp_path / "m") == len(
        tiles
    )
    assert ImageFolder(tmp_path / "x").classes == ["background", "stroma", "tumor"]
    for tile, row in list(zip(tiles, rows(tmp_path / "x/tiles.csv"), strict=True))[::9]:
        with Image.open(tmp_path / "x" / row["path"]) as image, Image.open(tmp_path / "m" / row["path"]) as mask:
            np.testing.assert_array_equal(np.array(image), tile.image)
            np.testing.assert_array_equal(np.array(mask), tile.mask)
    with pytest.raises(raypath.UsageError, match="not an empty folder"):
        raypath.export_tiles(annotated / "out", tmp_path / "x")


def test_pyarrow_alone_reads_the_tiles_as_the_docs_say(annotated):
    size, tiles = 128, []
    for shard in (annotated / "out/shards").iterdir():
        blocks = pq.read_table(shard, filters=[("slide_id", "=", "a")]).to_pylist()
        for tile in (tile for block in blocks for tile in block["tiles"]):
            image = Image.new("RGB", (size, size))
            for block in blocks:
                left, top = block["left"] - tile["left"], block["top"] - tile["top"]
                if -block["side"] < left < size and -block["side"] < top < size:
                    image.paste(Image.open(io.BytesIO(block["image"])), (left, top))
            tiles.append(np.array(image))
    np.testing.assert_array_equal(tiles, [tile.image for tile in raypath.iter_tiles(annotated / "out", slides="a")])


def test_a_changed_annotation_or_mapping_redoes_only_annotated_slides(annotated, tmp_path):
    options = {"annotations": annotated / "drawn", "size": 512}
    first = raypath.run_tile(annotated / "slides", tmp_path, settings=["classes=[other, tumor]"], **options)
    (failed,) = first.problems
    assert (failed.slide_id, "class_map" in failed.message) == ("b", True)
    settings = ["classes=[other, tumor]", "class_map={Stroma: other}"]
    second = raypath.run_tile(annotated / "slides", tmp_path, settings=settings, **options)
    assert (second.exit_status, second.metrics["slides_done"]) == (0, 2)


def test_the_real_biopsys_mask_lands_on_its_tiles(real_data, tmp_path):
    folder = real_data / "prostate-biopsy"
    settings = {"classes": ["other", "g3", "g4"], "mask_values": {0: "other", 1: "other", 2: "other", 3: "g3", 4: "g4"}}
    with raypath.open_slide(folder / "biopsy.tiff") as slide:
        raypath.run_tile(folder, tmp_path, annotations=folder, mpp=slide.mpp, settings=settings)
    truth = np.pad(np.maximum(tifffile.imread(folder / "biopsy_mask.tiff")[..., 0], 2) - 2, (0, 256))
    tiles = list(raypath.iter_tiles(tmp_path))
    for tile in tiles:
        np.testing.assert_array_equal(tile.mask, truth[tile.y : tile.y + 256, tile.x : tile.x + 256])
    assert sum(np.count_nonzero(tile.mask) for tile in tiles) >= 0.999 * np.count_nonzero(truth)
