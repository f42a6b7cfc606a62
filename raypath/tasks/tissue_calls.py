"""What a model makes of a core's tissue, in the one form that every task gives to `run ihc`."""

import pyarrow as pa

from raypath.store.schemas import CORES

CALL_COLUMNS = pa.schema(
    [
        ("tissue", pa.string()),  # the core's class. From a segmenter: its target, or null if it outlined none
        ("outline", pa.binary()),  # from a segmenter: a small PNG that spans the core's image, with 1 in the target
        ("is_unlike", pa.bool_()),  # the training data. Null for a core that the model was not shown
        ("doubt", pa.string()),  # any other reason to have a person look
    ]
)
TISSUE_CALLS = pa.schema([*(field for field in CORES if field.name != "image"), *CALL_COLUMNS])
