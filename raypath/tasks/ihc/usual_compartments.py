"""Where common markers are scored, to warn a user who measures one of them where it is not."""

from collections.abc import Sequence

from raypath.recipes.schema import Recipe
from raypath.store.manifest import Source
from raypath.tasks.ihc.compartments import Compartment
from raypath.tasks.ihc.replicates import marker_key
from raypath.tasks.ihc.slide_settings import kinds_of_stained

_MARKERS = {
    Compartment.NUCLEUS: "Ki-67 ER PR AR p53 p63 p40 ERG MLH1 MSH2 MSH6 PMS2 TTF-1 CDX2 GATA3 PAX8 SOX10 FOXP3",
    Compartment.CYTOPLASM: "CK panCK AE1/AE3 CK5/6 CK7 CK20 cytokeratin vimentin desmin SMA CD68 AMACR PSA "
    "synaptophysin chromogranin",
    Compartment.MEMBRANE: "HER2 EGFR PD-L1 E-cadherin EpCAM CAIX CD3 CD4 CD8 CD20 CD44 CD45 CD56",
}
_USUAL = {marker_key(name): compartment for compartment, names in _MARKERS.items() for name in names.split()}


def compartment_warnings(recipe: Recipe, sources: Sequence[Source]) -> list[str]:
    """Membrane and cytoplasm lie so close that either may be meant, so only a mix-up with the nucleus counts."""
    warnings = {}
    for slide, own in kinds_of_stained(recipe, sources):
        stain = slide.columns.get("stain", "")
        usual = _USUAL.get(marker_key(stain), own.compartment)
        if usual != own.compartment and Compartment.NUCLEUS in (usual, own.compartment):
            warnings[marker_key(stain)] = (
                f"WARNING: {stain} was measured in the {own.compartment}, but is usually scored in the {usual}. "
                f"Write {usual} in the manifest's column `compartment`, on each of its slides."
            )
    return list(warnings.values())
