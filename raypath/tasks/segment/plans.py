"""Segmenting as the runtime's three steps: a reader cuts windows, the networks answer, and a CPU joins the answers."""

from functools import partial

from raypath.models.bundle import Bundle
from raypath.runtime.plan import Plan
from raypath.store.output import PARTS
from raypath.store.schemas import SEGMENTS
from raypath.tasks.segment.cutoffs import TALLIED
from raypath.tasks.segment.ensemble import Segmenter, TargetSegmenter
from raypath.tasks.segment.finishing import finish_judging, finish_tallying
from raypath.tasks.segment.slide_work import read_to_judge, read_to_tally


def plan_segmenting(bundle: Bundle, exact: bool = False) -> Plan:
    """For slides of any kind. Each gets a row of results, and its heatmaps, regions and overlay as files."""
    return Plan(
        work=partial(read_to_judge, bundle, exact),
        schema=SEGMENTS,
        shard_folder=PARTS,
        timeout_s=bundle.recipe.slide_timeout_s,
        networks=partial(Segmenter, bundle, exact=exact),
        finish=partial(finish_judging, bundle),
    )


def plan_tallying(bundle: Bundle) -> Plan:
    """For a dataset's validation slides, each with its `fold` among its options. Cut-offs are chosen from the rows."""
    return Plan(
        work=partial(read_to_tally, bundle),
        schema=TALLIED,
        shard_folder=PARTS,
        timeout_s=bundle.recipe.slide_timeout_s,
        networks=partial(TargetSegmenter, bundle),
        finish=partial(finish_tallying, bundle),
    )
