"""A classifier's word on where tumour is: the class of each core."""

from dataclasses import replace

from raypath.extract.work import Rows, SlideResult, Work
from raypath.models.bundle import Bundle
from raypath.runtime.plan import Plan
from raypath.store.flags import Reason, is_flagged
from raypath.store.manifest import Source
from raypath.store.shards import Record
from raypath.tasks.classify.prediction import plan_predicting
from raypath.tasks.tissue_calls import TISSUE_CALLS


def plan_tissue_calls(read: Work, bundle: Bundle) -> Plan:
    plan = plan_predicting(read, bundle, [bundle.recipe.default_flow])
    return replace(plan, schema=TISSUE_CALLS, finish=_as_calls)


def _as_calls(source: Source, cores: Rows, result: SlideResult) -> tuple[Rows, SlideResult]:
    return [_with_call(core) if core.get("predicted") else core for core in cores], result


def _with_call(core: Record) -> Record:
    return core | {"tissue": core["predicted"], "is_unlike": is_flagged(core, Reason.UNLIKE), "doubt": core["reason"]}
