"""What the default classifier gets right, and what it flags, after harmless changes and on data that is truly odd.

    python benchmarks/robustness.py FOLDER [tiles] [cores] [taught]

`tiles` trains on colorectal-tiles, and each tile is judged by the member that held its patient out. `cores` trains on
the generated TMAs of `speed.py`, and is given cores of other sizes and a finer scan. `taught` is a model of 60 labels
from the page's labeller. Every model is made by the real jobs. Changed images go through the steps of `run predict`
in this process. FOLDER keeps the datasets and models, so a second run resumes.
"""

import sys
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from adapting import MPP, SIZE, cut, listed, third_site
from common import paving, real_data
from harmless import CHOSEN_ON, HELD_OUT, Change, blurred, compressed
from inputs import CLASSES, cohort, labelled_arrays
from sklearn.metrics import recall_score

import raypath
from raypath.models.bundle import read_bundle
from raypath.slides.tissue import stained_fraction
from raypath.store.flags import Reason, is_flagged
from raypath.store.ledger import Ledger
from raypath.store.pixels import decode, encode
from raypath.store.shards import Record
from raypath.tasks.classify.ensemble import Model
from raypath.tasks.classify.preparing import for_model
from tests.support.tma_slides import GLASS

CHANGES: dict[str, Change] = {"unchanged": np.asarray} | CHOSEN_ON | HELD_OUT
ANOTHER_SCANNER = CHANGES["soft, faded, warm and JPEG 70"]
TMA_MPP, GLANDS_MPP, IHC_MPP = 1.94, 1.0, 0.3
# A core's diameter in mm, and its image's side in diameters. Training has 0.6 and 1.13.
OUTLINES = ((0.6, 1.0), (0.6, 1.3), (0.6, 1.6), (0.6, 2.0), (0.4, 1.1), (1.0, 1.1), (1.5, 1.1))
CORES_A_KIND, CORES_AT_ONCE = 30, 64
TAUGHT_STEP = 2  # every second change
TAUGHT_LABELS, TAUGHT_PATIENTS = 60, ("HE-01", "HE-03", "HE-05", "HE-08")


class Judge:
    def __init__(self, model: Path) -> None:
        self._bundle = read_bundle(model)
        self._model = Model(self._bundle)

    def __call__(self, cores: Sequence[Record], change: Change = np.asarray) -> list[Record]:
        """The results of a dataset's rows, as if their images had been scanned with that change."""
        prepared = (for_model(self._bundle, with_image(core, change(decode(core["image"])))) for core in cores)
        results = []
        while batch := list(islice(prepared, CORES_AT_ONCE)):
            results += self._model(batch)
        return results


def with_image(core: Record, image: np.ndarray) -> Record:
    return core | {"image": encode(image), "tissue_fraction": stained_fraction(image)}


def as_new_cores(images: Sequence[np.ndarray], like: Record) -> list[Record]:
    unknown = {"slide_id": "new", "slide_digest": "", "patient_id": None, "label": None}
    return [with_image(like | unknown | {"core_id": f"new-{number}"}, image) for number, image in enumerate(images)]


def show(name: str, results: Sequence[Record]) -> None:
    """Cores without a label are only counted as flagged or not."""
    flagged = np.array([core["needs_review"] for core in results])
    unlike = np.mean([is_flagged(core, Reason.UNLIKE) for core in results])
    line = f"{name:52}{len(results):5} cores {flagged.mean():7.1%} flagged {unlike:7.1%} unlike"
    truth, predicted = (np.array([core.get(key) or "" for core in results]) for key in ("label", "predicted"))
    if all(truth):
        balanced = recall_score(truth, predicted, labels=np.unique(truth), average="macro")
        line += f"  balanced accuracy {balanced:.3f}, right or flagged {np.mean(flagged | (truth == predicted)):6.1%}"
    print(line, flush=True)


def predicted_by_job(source: Path, model: Path, out: Path) -> list[Record]:
    outcome = raypath.run_predict(source, out, model=model, overwrite=True)
    return [core for core in Ledger(outcome.out).rows() if core["predicted"]]


def read_image(path: Path) -> np.ndarray:
    return cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)


def other_hospital(folder: Path, model: Path) -> None:
    """Its true scale is unknown, so it is declared as the model's own, and as its manifest has it."""
    dataset = cut(folder, "glands", listed("colorectal-glands", MPP), MPP)
    show(f"another hospital, taken as {MPP} µm/px", predicted_by_job(dataset, model, folder / "predicted"))
    scale = GLANDS_MPP / MPP
    enlarged = partial(cv2.resize, dsize=None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    show(f"another hospital, taken as {GLANDS_MPP} µm/px", Judge(model)(list(Ledger(dataset).rows()), enlarged))


def tiles(folder: Path) -> None:
    dataset = cut(folder, "tiles", listed("colorectal-tiles", MPP), MPP)
    model = raypath.run_train(dataset, folder / "tiles-model").out
    judge, cores = Judge(model), list(Ledger(dataset).rows())
    for name, change in CHANGES.items():
        show(name, judge(cores, change))
    other_hospital(folder, model)
    odd_tiles(folder, judge, cores)


def odd_tiles(folder: Path, judge: Judge, cores: Sequence[Record]) -> None:
    """Each is cut to one tile. A larger image would be padded with white, which alone makes it unlike the others."""
    print("Odd cores in a batch from another scanner:")
    fields = sorted((real_data() / "colorectal-glands/images").glob("*.jpg"))
    with_tissue = [decode(core["image"]) for core in cores if core["label"] != "other"]
    odd = {
        "another hospital": [read_image(path) for path in fields[:: len(fields) // CORES_A_KIND]],
        "IHC": [read_image(path) for path in sorted((real_data() / "ihc-ki67").rglob("*.jpg"))],
        "H&E of other organs": [read_image(row["path"]) for row in third_site(folder)],
        "out of focus by 3 px": [blurred(3)(image) for image in with_tissue[:CORES_A_KIND]],
    }
    cropped = {kind: [image[:SIZE, :SIZE] for image in images] for kind, images in odd.items()}
    show_odd_among(judge, cores[::4], cropped)


def show_odd_among(judge: Judge, usual: Sequence[Record], odd: dict[str, list[np.ndarray]]) -> None:
    """All are shuffled into one batch."""
    batch = [core | {"kind": "the usual cores"} for core in usual]
    batch += [core | {"kind": kind} for kind, images in odd.items() for core in as_new_cores(images, usual[0])]
    results = judge([batch[number] for number in np.random.default_rng(0).permutation(len(batch))], ANOTHER_SCANNER)
    for kind in ("the usual cores", *odd):
        show(f"  {kind}", [core for core in results if core["kind"] == kind])


def punched(tissue: np.ndarray, diameter_mm: float = 0.6, side: float = 1.13) -> list[np.ndarray]:
    """Round cores from random places, as a scanner stores them."""
    rng, radius_px = np.random.default_rng(0), round(diameter_mm * 500 / TMA_MPP)
    disc = cv2.circle(np.zeros((2 * radius_px, 2 * radius_px), np.uint8), (radius_px, radius_px), radius_px, 1, -1)
    margins_px = [round((side - 1) * radius_px)] * 4
    images = []
    for top, left in rng.integers(0, np.array(tissue.shape[:2]) - len(disc), (CORES_A_KIND // len(CLASSES), 2)):
        core = np.where(disc[..., None], tissue[top : top + len(disc), left : left + len(disc)], np.uint8(GLASS))
        images.append(compressed(85)(cv2.copyMakeBorder(core, *margins_px, cv2.BORDER_CONSTANT, value=GLASS)))
    return images


def mosaic(images: Sequence[np.ndarray], mpp: float) -> np.ndarray:
    """Square images of one size side by side, at the TMA's resolution."""
    across = round(2 * 600 / mpp / len(images[0]))
    chosen = np.random.default_rng(0).integers(len(images), size=(across, across))
    joined = np.vstack([np.hstack([images[number] for number in row]) for row in chosen])
    return cv2.resize(joined, None, fx=mpp / TMA_MPP, fy=mpp / TMA_MPP, interpolation=cv2.INTER_AREA)


def whole_cores(folder: Path) -> None:
    if not (folder / "arrays").exists():
        labelled_arrays(folder / "arrays", 4)
        cohort(folder / "cohort", 6)
    dataset = raypath.run_cores(folder / "arrays/manifest.csv", folder / "cores").out
    model = raypath.run_train(dataset, folder / "cores-model").out
    for slide in ("new0", "new5"):  # the cohort of `speed.py` has these two under many names
        results = predicted_by_job(folder / f"cohort/{slide}.svs", model, folder / "predicted")
        show(f"{slide} of the cohort, scanned twice as finely", results)

    judge, like = Judge(model), next(iter(Ledger(dataset).rows()))
    tissues = {label: paving(1024, TMA_MPP, 500, label) for label in CLASSES}

    def labelled(*outline: float) -> list[Record]:
        each = {label: as_new_cores(punched(tissue, *outline), like) for label, tissue in tissues.items()}
        return [core | {"label": label} for label, cores in each.items() for core in cores]

    for diameter_mm, side in OUTLINES:
        show(f"cores of {diameter_mm} mm in images {side} times as wide", judge(labelled(diameter_mm, side)))
    print("Odd cores in a batch from another scanner:")
    fields = [read_image(path) for path in sorted((real_data() / "colorectal-glands/images").glob("*.jpg"))]
    ihc = [read_image(path) for path in sorted((real_data() / "ihc-ki67").rglob("*.jpg"))]
    odd = {
        "another hospital": punched(mosaic(fields, GLANDS_MPP)),
        "IHC": punched(mosaic(ihc, IHC_MPP)),
        "H&E of other organs": punched(mosaic([read_image(row["path"]) for row in third_site(folder)], MPP)),
        "out of focus by 3 px": [blurred(3)(image) for image in punched(tissues["tumor"])],
    }
    show_odd_among(judge, labelled(), odd)


def taught(folder: Path) -> None:
    """Four patients are the dataset, and the other three the next batch."""
    rows = listed("colorectal-tiles", MPP)
    first = cut(folder, "first", [row for row in rows if row["patient_id"] in TAUGHT_PATIENTS], MPP)
    later = cut(folder, "later", [row for row in rows if row["patient_id"] not in TAUGHT_PATIENTS], MPP)
    truth = {row["slide_id"]: row["label"] for row in rows}
    labeller = raypath.Labeller(first)
    while len(labeller.labels) < TAUGHT_LABELS:
        labeller.add({core_id: truth[core_id] for core_id in labeller.suggest(5)})
    model = labeller.finish(folder / "taught").out.parent / "model"
    judge, cores = Judge(model), list(Ledger(later).rows())
    for name, change in list(CHANGES.items())[::TAUGHT_STEP]:
        show(name, judge(cores, change))
    other_hospital(folder, model)


CASES = {"tiles": tiles, "cores": whole_cores, "taught": taught}

if __name__ == "__main__":
    if len(sys.argv) < 2 or set(sys.argv[2:]) - set(CASES):
        sys.exit(__doc__)
    kept = Path(sys.argv[1]).resolve()
    kept.mkdir(parents=True, exist_ok=True)
    with raypath.ray_session():
        for case in sys.argv[2:] or CASES:
            print(f"\n{case}")
            CASES[case](kept)
