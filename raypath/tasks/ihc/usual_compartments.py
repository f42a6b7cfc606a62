"""Where common markers are scored, to warn a user who has left one of them at the default, the nucleus."""

from collections.abc import Sequence

from raypath.store.manifest import Source
from raypath.tasks.ihc.replicates import marker_key
from raypath.tasks.ihc.slide_settings import stated_settings

_MEMBRANE = "HER2 HER2/neu ERBB2 c-erbB-2 EGFR PD-L1 E-cadherin EpCAM CAIX CD3 CD4 CD8 CD20 CD44 CD45 CD56"
_CYTOPLASM = "CK panCK AE1/AE3 CK5/6 CK7 CK20 cytokeratin vimentin desmin SMA CD68 AMACR PSA synaptophysin chromogranin"
_USUAL = {
    marker_key(name): compartment
    for compartment, names in (("membrane", _MEMBRANE), ("cytoplasm", _CYTOPLASM))
    for name in names.split()
}


def compartment_warnings(sources: Sequence[Source]) -> list[str]:
    """For a job that was given no compartment: one for each such marker whose manifest names none either."""
    at_default = [source for source in sources if "compartment" not in stated_settings(source.columns)]
    stains = {marker_key(stain): stain for source in at_default if (stain := source.columns.get("stain"))}
    return [_warning(stain, _USUAL[key]) for key, stain in stains.items() if key in _USUAL]


def _warning(stain: str, usual: str) -> str:
    return (
        f"WARNING: {stain} was measured in the nucleus, which is the default, but is usually scored in the {usual}. "
        f"Write {usual} in the manifest's column `compartment`, or give --set compartment={usual}."
    )
