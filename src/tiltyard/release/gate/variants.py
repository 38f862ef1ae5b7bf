"""Describes the two variants, and warns where the comparison between them may mislead."""

from collections.abc import Iterator, Mapping

import numpy as np

from tiltyard.release.evidence.cases import Cases
from tiltyard.release.evidence.columns import Array
from tiltyard.release.evidence.results import Results
from tiltyard.release.gate.record import Variant
from tiltyard.release.policy.model import Policy
from tiltyard.release.terms import SIDES, Side
from tiltyard.tables.cells import TRUE_WORDS

_LABELS_ONLY = {"side", "name", "label", "version"}


def describe_variants(results: Results, policy: Policy) -> dict[Side, Variant]:
    reused = results.label("reused")
    is_reused = reused.mapped([name.lower() in TRUE_WORDS for name in reused.names], bool)
    variants = {}
    for index, side in enumerate(SIDES):
        rows = results.side == index
        columns = [column for column in results.labels if column.startswith("variant.")]
        parts = {column.removeprefix("variant."): _values(results, column, rows) for column in columns}
        parts = {name: value for name, value in parts.items() if value} | policy.variants.get(side, {})
        variants[side] = Variant(
            name=_values(results, "variant", rows) or parts.get("name", side),
            parts={name: value for name, value in parts.items() if name not in ("side", "name")},
            rows=int(rows.sum()),
            reused_rows=int((rows & is_reused).sum()),
        )
    return variants


def variant_warnings(variants: Mapping[Side, Variant], cases: Cases, paired: Array) -> Iterator[str]:
    before, after = (variants[side].parts for side in SIDES)
    differing = {name for name in before | after if before.get(name) != after.get(name)} - _LABELS_ONLY
    if "model" in before | after:
        differing.discard("provider")
    if len(differing) > 1:
        yield f"The variants differ in {', '.join(sorted(differing))} at once, which confounds them."
    for side, variant in variants.items():
        if variant.reused_rows:
            yield f"{variant.reused_rows:,} of the {side}'s {variant.rows:,} outputs are reused, not fresh."
    if _outputs_identical(cases, paired):
        yield "Both sides' outputs are identical on every case. The likely cause is a shared cache."


def _values(results: Results, column: str, rows: Array) -> str:
    labels = results.label(column)
    present = np.flatnonzero(np.bincount(labels.codes[rows]))
    return ", ".join(labels.names[code] for code in present[present > 0][:5])


def _outputs_identical(cases: Cases, paired: Array) -> bool:
    results, compared = cases.results, False
    if not results.texts.keys() & {"output", "output_hash", "output_ref"}:
        return False
    for case in map(int, np.flatnonzero(paired)):
        if results.errored[cases.rows(case)].any():
            continue
        before, after = ({results.output_hash(row) for row in cases.rows(case, side)} for side in (0, 1))
        if before != after or "" in before:
            return False
        compared = True
    return compared
