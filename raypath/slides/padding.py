"""Levels that are padded to whole tiles, as Philips writes them. Their size does not give their scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from raypath.slides.pyramid import Level, level_scale

Size = tuple[int, int]
Scale = tuple[float, float]

_SPACING_ROUNDING = 0.02  # files state a level's resolution to as few as three digits
_POWERS_OF_TWO = [2**power for power in range(1, 21)]


@dataclass(frozen=True)
class StoredLevel:
    """What a file says of a level. `tile` is None for strips. `spacing` is a pixel's size, in any one unit."""

    size: Size
    tile: Size | None
    spacing: float | None


def level_scales(levels: Sequence[StoredLevel]) -> list[Scale | None]:
    """The scale of each level, from level 0 on. It is None where padding leaves it open: such a level is not used."""
    base, *others = levels
    scales: list[Scale | None] = [(1.0, 1.0)]
    is_padded = False
    for level in others:
        by_size = level_scale(base.size, level.size)
        possible = _possible_scales(base, level, by_size, is_padded)
        scale = possible.pop() if len(possible) == 1 else None
        is_padded = is_padded or scale != by_size
        scales.append(scale)
    return scales


def _possible_scales(base: StoredLevel, level: StoredLevel, by_size: Scale, finer_is_padded: bool) -> set[Scale]:
    if stated := stated_factor(base, level):
        return {(float(stated), float(stated))}
    if base.spacing and level.spacing:
        ratio = level.spacing / base.spacing
        if all(math.isclose(ratio, scale, rel_tol=_SPACING_ROUNDING) for scale in by_size):
            return {by_size}
    # The file does not say. Many writers state level 0's resolution for every level.
    if_padded = {(float(factor), float(factor)) for factor in _POWERS_OF_TWO if _pads_to(base.size, factor, level)}
    if not if_padded or (by_size in if_padded and not finer_is_padded):
        return {by_size}
    is_whole = by_size[0] == by_size[1] and by_size[0].is_integer()
    return if_padded | {by_size} if is_whole else if_padded


def stated_factor(base: StoredLevel, level: StoredLevel) -> int | None:
    """The whole factor by which the two resolutions differ, if the level is level 0 so reduced and then padded."""
    if not base.spacing or not level.spacing:
        return None
    ratio = level.spacing / base.spacing
    whole = round(ratio)
    power_of_two = min(_POWERS_OF_TWO, key=lambda factor: abs(factor - ratio))
    for factor in (power_of_two, whole):
        if factor > 1 and math.isclose(factor, ratio, rel_tol=_SPACING_ROUNDING) and _pads_to(base.size, factor, level):
            return factor
    return None


def crop_padding(level: Level, base: Size) -> None:
    """End the level where the slide does, so that no read takes in the padding, which may be black."""
    sides = zip(level.size, base, level.scale, strict=True)
    width, height = (min(stored, math.ceil(full / scale)) for stored, full, scale in sides)
    level.size = (width, height)


def _pads_to(base: Size, factor: int, level: StoredLevel) -> bool:
    if level.tile is None:
        return False
    sides = zip(base, level.size, level.tile, strict=True)
    return all(stored % tile == 0 and full // factor <= stored < full / factor + tile for full, stored, tile in sides)
