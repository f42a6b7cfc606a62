"""What the members of an adapted model take from the model that they start from, their parent."""

from raypath.inference.members import read_head
from raypath.models.bundle import Bundle, Member
from raypath.recipes.schema import Recipe
from raypath.training.trial import Origin


def parent_member(parent: Bundle, network: str, fold: int, seed: int) -> Member:
    """The one that a trial starts from. Of a seed's several snapshots or α, it is the last."""
    wanted = (network, parent.seen.parent_fold(fold))
    by_seed = {member.seed: member for member in parent.members if (member.network, member.fold) == wanted}
    return list(by_seed.values())[seed % len(by_seed)]


def origin_of(parent: Bundle, member: Member, recipe: Recipe) -> Origin:
    """Classes are matched by name, so `recipe` may drop, add and reorder them."""
    numbers = {name: number for number, name in enumerate(parent.recipe.classes)}
    classes = [numbers.get(name) for name in recipe.classes]
    return Origin(member.spec, read_head(parent.folder / member.head), classes)


def softest_of_both(sharpness: float | None, parent: Bundle | None) -> float | None:
    """The least sharpness of a model: what passed for sharp at the parent's site still does."""
    floors = [sharpness, parent.sharpness if parent else None]
    return min((floor for floor in floors if floor is not None), default=None)
