"""Sorts timed batches by how far apart the two cores were, so that libraries are compared at the same distance."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

Cell = tuple[str, int]
# Each library's median time, in microseconds.
Row = dict[str, float]

NEAR, FAR, ANY = "near", "far", "any"
MIN_BATCHES = 3
# Cores that swap a cache line within this many nanoseconds are near, even in a run that never finds them farther.
ALWAYS_NEAR = 110


class Batch(NamedTuple):
    library: str
    cell: Cell
    microseconds: float
    # Nanoseconds for the swap of a cache line, before and after. Both are 0 in a job that has no distance.
    swaps: tuple[float, float]


def swap_times(batches: Sequence[Batch]) -> list[float]:
    return [swap for batch in batches for swap in batch.swaps if swap]


def near_limit(swaps: Sequence[float]) -> float:
    """The longest swap that is near: half of a slow one. The slowest twentieth may be mere disturbances."""
    return max(statistics.quantiles(swaps, n=20, method="inclusive")[-1] / 2, ALWAYS_NEAR)


def rows_of_cell(batches: Sequence[Batch], limit: float | None) -> dict[str, Row]:
    """A row for each distance at which every library has enough batches, or else one row of all batches."""
    libraries = {batch.library for batch in batches}

    def row(chosen: Sequence[Batch], needed: int) -> Row:
        times = {name: [batch.microseconds for batch in chosen if batch.library == name] for name in libraries}
        if min(map(len, times.values())) < needed:
            return {}
        return {name: statistics.median(some) for name, some in times.items()}

    rows = {}
    if limit:
        # A batch during which the cores moved is in neither.
        rows[NEAR] = row([batch for batch in batches if max(batch.swaps) <= limit], MIN_BATCHES)
        rows[FAR] = row([batch for batch in batches if min(batch.swaps) > limit], MIN_BATCHES)
    return {distance: found for distance, found in rows.items() if found} or {ANY: row(batches, 1)}


def tabulate(batches: Sequence[Batch], limit: float | None) -> dict[Cell, dict[str, Row]]:
    """Every cell's rows, by distance. Without a limit there are no distances."""
    cells: dict[Cell, list[Batch]] = defaultdict(list)
    for batch in batches:
        cells[batch.cell].append(batch)
    return {cell: rows_of_cell(some, limit) for cell, some in cells.items()}
