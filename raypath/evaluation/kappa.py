"""Agreement beyond chance."""

from collections import Counter
from collections.abc import Hashable, Iterable


def cohens_kappa(pairs: Iterable[tuple[Hashable, Hashable]]) -> float | None:
    """Cohen's κ of two readers, from the pair of labels that they gave each item.

    None where it is not defined: there are no items, or both readers gave one and the same label throughout.
    """
    counts = Counter(pairs)
    first: Counter[Hashable] = Counter()
    second: Counter[Hashable] = Counter()
    for (one, other), number in counts.items():
        first[one] += number
        second[other] += number
    items, agreed = counts.total(), sum(counts[label, label] for label in first)
    chance = sum(first[label] * second[label] for label in first)
    return (items * agreed - chance) / (items**2 - chance) if chance < items**2 else None
