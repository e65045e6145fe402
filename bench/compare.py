#!/usr/bin/env python3
"""Times collbench.c on coll and on four MPI libraries, taking turns, and prints the ratios.

Run it after `cargo build --release`, on an idle Linux machine. "coll" is the MPICH build of the
program with libcoll_mpi.so preloaded. A row's ratio is the fastest peer's time over coll's, so
above 1 coll leads.

With two ranks, a cell has a row for each distance between the cores, near or far, at which every
library has enough batches. Its ratio is the geometric mean of those rows. A cell with no such
distance, and every cell with more ranks, has one row of all its batches, marked "any".

With --mixed the program is mixed.c, and a cell is one pass over the calls that a seed draws.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path
from statistics import geometric_mean

import chart
import distance
import peers
from distance import Batch, Cell, Row

Table = dict[Cell, dict[str, Row]]

HERE = Path(__file__).resolve().parent
# With more ranks than cores, a rooted collective's time depends on who left the barrier first, and
# MPICH takes tens of milliseconds a call.
CROWDED = {
    "ranks": 8,
    "max_bytes": 1 << 20,
    "peers": "openmpi,ucc,intel",
    "only": "barrier,allreduce,allgather,alltoall,reduce_scatter",
}
WIDE = {"max_bytes": 1 << 20, "only": "wide"}
CHARTED = ["allreduce", "bcast"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--tcp", action="store_true", help="loopback TCP instead of shared memory")
    parser.add_argument("--crowded", action="store_true", help="8 ranks, unrooted collectives up to 1 MiB")
    parser.add_argument("--wide", action="store_true", help="the less common kinds of call, up to 1 MiB")
    parser.add_argument("--alloc-mem", action="store_true", help="take the buffers from MPI_Alloc_mem")
    parser.add_argument("--mixed", action="store_true", help="a solver's mix of small calls, back to back")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5], help="the cells of --mixed")
    parser.add_argument("--only", default="all", help="collectives, comma-separated")
    parser.add_argument("--peers", default=",".join(peers.PREFIX))
    parser.add_argument("--max-bytes", type=int, default=16 << 20)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.05, help="for each cell and round")
    parser.add_argument("--timeout", type=int, default=120, help="seconds for one library's round")
    parser.add_argument("--chart", type=Path, help="write allreduce's and bcast's times to this SVG file")
    if parser.parse_args().crowded:
        parser.set_defaults(**CROWDED)
    if parser.parse_args().wide:
        parser.set_defaults(**WIDE)
    options = parser.parse_args()
    if options.mixed and (options.chart or options.alloc_mem or options.only != "all"):
        parser.error("--mixed does not go with --alloc-mem, --chart, --crowded, --only or --wide")
    if options.chart and not {"all", *CHARTED} & set(options.only.split(",")):
        parser.error("--chart draws allreduce and bcast, and this run has neither")
    if min(options.seeds) < 0:
        parser.error("a seed cannot be negative")
    if unknown := set(options.peers.split(",")) - set(peers.PREFIX):
        parser.error(f"unknown peer {unknown.pop()!r}; the valid ones are {', '.join(peers.PREFIX)}")
    if not peers.PRELOAD.exists():
        parser.error(f"there is no {peers.PRELOAD}; run `cargo build --release`")
    return options


def measure(name: str, program: Path, options: argparse.Namespace) -> list[Batch]:
    """One pass over the cells. A peer that runs out of time keeps the cells that it finished."""
    cells = options.seeds if options.mixed else [options.only, options.max_bytes, *["alloc_mem"] * options.alloc_mem]
    command = [str(word) for word in [program, options.seconds, *cells]]
    status, out, err = peers.run(
        "mpich" if name == "coll" else name,
        options.ranks,
        command,
        coll=name == "coll",
        tcp=options.tcp,
        timeout=options.timeout,
    )
    if status != 0:
        print(f"{name} failed: {'out of time' if status is None else err.strip()[-300:]}", file=sys.stderr)
        if name == "coll":
            sys.exit(1)
    lines = (line.split(",") for line in out.splitlines() if line.count(",") == 4)
    return [
        Batch(name, (kind, int(size)), float(time), (float(before), float(after)))
        for kind, size, time, before, after in lines
        if size.isdigit()
    ]


def lead(row: Row) -> float | None:
    """The fastest peer's time over coll's, or None if no peer finished the cell."""
    return min((time / row["coll"] for name, time in row.items() if name != "coll"), default=None)


def print_rows(table: Table, libraries: list[str], unit: str) -> None:
    print(f"{'':15}{unit:>9}{'cores':>6}" + "".join(f"{name:>11}" for name in libraries) + f"{'ratio':>8}")
    for (kind, size), rows in table.items():
        for apart, row in rows.items():
            times = "".join(f" {row[name]:10.2f}" if name in row else f"{'-':>11}" for name in libraries)
            ratio = lead(row)
            print(f"{kind:15}{size:9}{apart:>6}{times}" + (f"{ratio:8.2f}" if ratio else ""))


def print_summary(table: Table, mixed: bool) -> None:
    leads = {
        cell: {apart: ratio for apart, row in rows.items() if (ratio := lead(row))} for cell, rows in table.items()
    }
    ratios = {cell: geometric_mean(found.values()) for cell, found in leads.items() if found}
    if not ratios:
        sys.exit("no peer finished any cell")
    for apart in (distance.NEAR, distance.FAR, distance.ANY):
        if some := [found[apart] for found in leads.values() if apart in found]:
            print(f"{apart}: {geometric_mean(some):.2f}x over {len(some)} of {len(ratios)} cells")
    worst = min(ratios, key=ratios.__getitem__)
    where = f"seed {worst[1]}" if mixed else f"{worst[0]}, {worst[1]} B"
    print(
        f"geometric mean {geometric_mean(ratios.values()):.2f}x the fastest peer; "
        f"worst cell {ratios[worst]:.2f}x ({where})"
    )


def draw_chart(table: Table, libraries: list[str], ranks: int) -> str:
    """Draws the distance that has the most rows. A line through several would jump where the cores moved."""
    charted = {cell: rows for cell, rows in table.items() if cell[0] in CHARTED}
    counts = Counter(apart for rows in charted.values() for apart in rows)
    apart = max(counts, key=counts.__getitem__, default=distance.ANY)
    times = {
        name: {cell: rows[apart][name] for cell, rows in charted.items() if name in rows.get(apart, {})}
        for name in libraries
    }
    cores = "cores at any distance" if apart == distance.ANY else f"{apart} cores"
    return chart.draw(times, CHARTED, f"2 ranks, {cores}" if ranks == 2 else f"{ranks} ranks")


def main() -> None:
    options = parse_options()
    rivals = options.peers.split(",")
    source = HERE / ("mixed.c" if options.mixed else "collbench.c")
    programs = {name: peers.build(source, name) for name in rivals}
    programs["coll"] = peers.build(source, "mpich")
    batches: list[Batch] = []
    for _ in range(options.rounds):
        for name, program in programs.items():
            batches += measure(name, program, options)
    limit = None
    if swaps := distance.swap_times(batches):
        limit = distance.near_limit(swaps)
        print(f"swapping a cache line took {min(swaps):.0f} to {max(swaps):.0f} ns; above {limit:.0f} ns is far")
    table = distance.tabulate(batches, limit)
    print(f"microseconds, median batch of {options.rounds} rounds, {options.ranks} ranks")
    print_rows(table, list(programs), "seed" if options.mixed else "bytes")
    print_summary(table, options.mixed)
    if options.chart:
        options.chart.write_text(draw_chart(table, list(programs), options.ranks))


if __name__ == "__main__":
    main()
