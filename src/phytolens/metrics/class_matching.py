"""Matching of two lists of class names."""

import re
from collections.abc import Sequence

from phytolens.formats.labels.classes import get_class_key, is_background

_NUMBER = re.compile(r"(?:class[ _]?)?([0-9]+)")


def match_classes(names: Sequence[str], other_names: Sequence[str]) -> list[int | None]:
    """Match class names case-insensitively.

    A numeric name, as masks without a legend have, refers to that index. If both lists have a
    single class, with or without a background class, the two match whatever their names.

    Parameters
    ----------
    names, other_names : sequence of str
        The two lists of class names.

    Returns
    -------
    list of int or None
        For each of `names`, its index in `other_names`, or None if it has no match.
    """
    index_by_key = {get_class_key(name): index for index, name in enumerate(other_names)}
    matches = [index_by_key.get(get_class_key(name)) for name in names]
    for index, name in enumerate(names):
        number = _NUMBER.fullmatch(get_class_key(name))
        if matches[index] is None and number:
            other_index = int(number[1])
            if other_index < len(other_names) and other_index not in matches:
                matches[index] = other_index
    unmatched = [index for index in range(len(other_names)) if index not in matches]
    has_background = any(map(is_background, [*names, *other_names]))
    if len(unmatched) == 1 and len(names) == len(other_names) <= 1 + has_background:
        matches[matches.index(None)] = unmatched[0]
    return matches
