"""The columns of datasets and of core results. docs/formats.md describes each."""

import pyarrow as pa

from raypath.recipes.schema import Recipe
from raypath.store.columns import KNOWN_COLUMNS

_TEXT = pa.string()
CARRIED = [*((name, _TEXT) for name in KNOWN_COLUMNS), ("columns", _TEXT)]

_TILE = pa.struct(
    [("x", pa.float64()), ("y", pa.float64()), ("left", pa.int32()), ("top", pa.int32()), ("tissue", pa.float32())]
)
BLOCKS = pa.schema(
    [
        ("slide_id", _TEXT),
        *CARRIED,
        ("left", pa.int32()),
        ("top", pa.int32()),
        ("side", pa.int32()),
        ("image", pa.binary()),
        ("labels", pa.binary()),
        ("classes", pa.list_(_TEXT)),
        ("tiles", pa.list_(_TILE)),
    ]
)

CORE_COLUMNS = pa.schema(
    [
        ("core_id", _TEXT),
        ("slide_id", _TEXT),
        ("row", pa.int32()),
        ("column", pa.int32()),
        ("x", pa.float64()),
        ("y", pa.float64()),
        ("diameter_mm", pa.float64()),
        ("status", _TEXT),
        ("tissue_fraction", pa.float64()),
    ]
)
_PLACE = [
    (name, pa.float64()) for name in ("image_x", "image_y", "scale_x", "scale_y", "bounds_x", "bounds_y", "slide_mpp")
]
MAP_COLUMNS = pa.schema([("map_row", pa.int32()), ("map_column", pa.int32())])
# No shard holds these, since a later section can change them. `store.punches` adds them to rows.
PUNCH_COLUMNS = pa.schema([("punch_id", _TEXT), ("recipient_block", _TEXT), ("section_number", pa.int32())])
# Each fault as `quality_flags` names it, and the column with the share of the core that it affects.
FAULT_COLUMNS = {
    "fold": "fold_fraction",
    "blur": "blur_fraction",
    "bubble": "bubble_fraction",
    "pen": "pen_fraction",
    "lost tissue": "lost_fraction",
}
FAULT_SEPARATOR = "; "
# Null where a core was not measured; a clean core's `quality_flags` is "". Older shards lack these columns.
QUALITY_COLUMNS = pa.schema([*((name, pa.float64()) for name in FAULT_COLUMNS.values()), ("quality_flags", _TEXT)])
_CORE_DETAILS = [*CORE_COLUMNS, ("mapped", pa.bool_()), *MAP_COLUMNS, *CARRIED, ("slide_digest", _TEXT), *_PLACE]
CORES = pa.schema([*_CORE_DETAILS, *QUALITY_COLUMNS, ("image", pa.binary())])
FEATURES = pa.schema([("core_id", _TEXT), ("slide_id", _TEXT), ("features", pa.binary()), ("sharpness", pa.float64())])


def tile_features(width: int) -> pa.Schema:
    """The rows of `run embed`."""
    numbers = _numbers("x", "y", "width", "height", "sharpness")
    return pa.schema([("slide_id", _TEXT), ("core_id", _TEXT), *numbers, ("features", pa.list_(pa.float32(), width))])


def prediction_columns(recipe: Recipe) -> pa.Schema:
    classes = recipe.classes
    return pa.schema(
        [
            ("predicted", _TEXT),
            ("decision", _TEXT),
            ("needs_review", pa.bool_()),
            ("reason", _TEXT),
            ("confidence", pa.float64()),
            *([(f"{recipe.target}_fraction", pa.float64())] if recipe.target else []),
            *((f"bp_{name}", pa.int32()) for name in classes),
            *((f"{score}_{name}", pa.float64()) for score in ("ps", "us") for name in classes),
            ("novelty", pa.float64()),
            ("exposure", _TEXT),
            ("members", pa.int32()),
            ("draws", pa.int32()),
        ]
    )


def quality_columns(recipe: Recipe | None) -> pa.Schema:
    """A model whose target is called `fold`, say, keeps `fold_fraction` for its own result."""
    taken = prediction_columns(recipe).names if recipe else []
    return pa.schema([field for field in QUALITY_COLUMNS if field.name not in taken])


def results_schema(recipe: Recipe) -> pa.Schema:
    return pa.schema([*_CORE_DETAILS, *quality_columns(recipe), *prediction_columns(recipe), ("flows", _TEXT)])


def _numbers(*names: str) -> list[tuple[str, pa.DataType]]:
    return [(name, pa.float64()) for name in names]


SCORE_COLUMNS = pa.schema(
    [
        ("slide_id", _TEXT),
        ("score", pa.float64()),
        ("positive", pa.bool_()),
        ("area_mm2", pa.float64()),
        ("needs_review", pa.bool_()),
        ("reason", _TEXT),
        ("regions", pa.int32()),
        *_numbers("score_unfiltered", "cutoff", "disagreement", "novelty"),
        ("exposure", _TEXT),
        ("model_fold", pa.int32()),
        ("members", pa.int32()),
    ]
)
REGION_COLUMNS = pa.schema(
    [("region_id", _TEXT), *_numbers("x", "y", "area_mm2", "peak", "mean", "disagreement", "diameter_mm", "doubt")]
)
DOUBTFUL_REGIONS = pa.schema(
    [
        ("region_id", _TEXT),
        ("name", _TEXT),
        ("outline", pa.binary()),  # WKB
        *_numbers("doubt", "area_mm2"),
        ("is_near_miss", pa.bool_()),
    ],
    metadata={"format": "1"},
)
MEMBER_COLUMNS = pa.schema([("member", _TEXT), *_numbers("score", "score_unfiltered")])
HEATMAP_COLUMNS = pa.schema(_numbers("x", "y", "scale_x", "scale_y", "cell_um"))
SEGMENTS = pa.schema(
    [
        *SCORE_COLUMNS,
        *HEATMAP_COLUMNS,
        *CARRIED,
        ("path", _TEXT),
        ("slide_digest", _TEXT),
        *_numbers("slide_mpp", "bounds_x", "bounds_y", "tissue_fraction"),
        # Shards of release 0.1.0 lack these four, and the regions' diameters and doubts.
        *_numbers("tissue_mm2", "largest_mm"),
        ("class_areas", pa.list_(pa.float64())),  # in mm², of the classes after the background
        ("doubts", pa.list_(pa.float64())),  # of the slide's `DOUBTFUL_REGIONS`
        ("found", pa.list_(pa.struct(REGION_COLUMNS))),
        ("singles", pa.list_(pa.struct(MEMBER_COLUMNS))),
    ]
)
TALLIES = pa.schema(
    [
        ("slide_id", _TEXT),
        ("fold", pa.int32()),
        *_numbers("sharpness", "novelty"),
        *((name, pa.list_(pa.float64())) for name in ("inside", "outside", "peaks")),
    ]
)
