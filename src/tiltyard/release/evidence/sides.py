"""Decides which rows are the champion's and which the challenger's."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from tiltyard.errors import UsageError
from tiltyard.release.evidence.columns import Array
from tiltyard.release.evidence.results import LEFT_OUT, UNKNOWN_SIDE, Results
from tiltyard.release.terms import CHALLENGER, CHAMPION, SIDES

_BY_NAME = "Choose two with --champion NAME --challenger NAME."
_NAMING_COLUMNS = ("side", "variant", "variant.provider", "variant.model", "variant.prompt")


def with_sides(
    results: Results, sided_files: Collection[int], names: tuple[str | None, str | None]
) -> Results:
    """By the names given, else by the `side` column, else by the order of two single-variant files."""
    champion, challenger = names
    if (champion is None) != (challenger is None) or (champion and champion == challenger):
        raise UsageError("usage", "--champion and --challenger must name two different variants.", _BY_NAME)
    if champion is not None and challenger is not None:
        return replace(results, side=_by_name(results, (champion, challenger)))
    stated = _stated(results, "side")
    if len(sided_files) == len(results.files):
        return replace(results, side=stated)
    variant = results.label("variant")
    per_file = [np.unique(variant.codes[results.file == index]) for index in range(len(results.files))]
    named = _stated(results, "variant")
    if len(per_file) == 2 and all(len(codes) == 1 for codes in per_file) and not sided_files:
        order = results.file.astype(np.int8)
        swapped = ("The first file's variant is named challenger; it was compared as the champion.",)
        return replace(results, side=order, warnings=results.warnings + swapped * int(named[0] == CHALLENGER))
    side = np.where(np.isin(results.file, list(sided_files)), stated, named)
    if (side == CHAMPION).any() and (side == CHALLENGER).any() and (side != UNKNOWN_SIDE).all():
        return replace(results, side=side)
    if len(variant.names) > 2:
        raise UsageError("ambiguous_sides", f"The results hold the variants {_listed(results)}.", _BY_NAME)
    raise UsageError(
        "one_side",
        f"{results.files[0].path} has no 'side' column and holds only one variant.",
        "Add a side column, or give two files: the champion's, then the challenger's.",
    )


def _stated(results: Results, column: str) -> Array:
    labels = results.label(column)
    known: dict[str, int] = {side: index for index, side in enumerate(SIDES)}
    return labels.mapped([known.get(name.lower(), UNKNOWN_SIDE) for name in labels.names], np.int8)


def _by_name(results: Results, names: tuple[str, str]) -> Array:
    unnamed = (results.label("side").codes == 0) & (results.label("variant").codes == 0)
    side = np.where(unnamed, UNKNOWN_SIDE, LEFT_OUT).astype(np.int8)
    for index, name in enumerate(names):
        rows, column = _rows_named(results, name)
        several = column != "side" and len(np.unique(results.label("variant").codes[rows])) > 1
        if several or (side[rows] >= 0).any():
            message = f"{name!r} fits more than one of the variants {_listed(results)}."
            raise UsageError("ambiguous_sides", message, _BY_NAME)
        side[rows] = index
    return side


def _rows_named(results: Results, name: str) -> tuple[Array, str]:
    for column in _NAMING_COLUMNS:
        labels = results.label(column)
        if name and name in labels.names:
            return labels.codes == labels.names.index(name), column
    raise UsageError("unknown_variant", f"No variant is named {name!r}. Found: {_listed(results)}.", _BY_NAME)


def _listed(results: Results) -> str:
    names = [*results.label("variant").names[1:], *results.label("side").names[1:]]
    return ", ".join(map(repr, names[:20])) or "none"
