#!/usr/bin/env python3
"""Times collbench.c on coll and on four MPI libraries, taking turns, and prints the ratios.

Run it after `cargo build --release`, on an idle Linux machine. "coll" is the MPICH build of the
program with libcoll_mpi.so preloaded. A cell's ratio is the fastest peer's time over coll's, so
above 1 coll leads. Ratios are taken within a round, because a machine's speed drifts.

With --mixed the program is mixed.c, and a cell is one pass over the calls that a seed draws.
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

import chart
import peers

Cell = tuple[str, int]
Round = dict[str, dict[Cell, float]]

HERE = Path(__file__).resolve().parent
# With more ranks than cores, a rooted collective's time depends on who left the barrier first, and
# MPICH takes tens of milliseconds a call.
CROWDED = {
    "ranks": 8,
    "max_bytes": 1 << 20,
    "peers": "openmpi,ucc,intel",
    "only": "barrier,allreduce,allgather,alltoall,reduce_scatter",
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--tcp", action="store_true", help="loopback TCP instead of shared memory")
    parser.add_argument("--crowded", action="store_true", help="8 ranks, unrooted collectives up to 1 MiB")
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
    options = parser.parse_args()
    if options.mixed and (options.chart or options.crowded or options.only != "all"):
        parser.error("--mixed does not go with --chart, --crowded or --only")
    if min(options.seeds) < 0:
        parser.error("a seed cannot be negative")
    if unknown := set(options.peers.split(",")) - set(peers.PREFIX):
        parser.error(f"unknown peer {unknown.pop()!r}; the valid ones are {', '.join(peers.PREFIX)}")
    if not peers.PRELOAD.exists():
        parser.error(f"there is no {peers.PRELOAD}; run `cargo build --release`")
    return options


def measure(name: str, program: Path, options: argparse.Namespace) -> dict[Cell, float]:
    """One pass over the cells. A peer that runs out of time keeps the cells that it finished."""
    cells = options.seeds if options.mixed else [options.only, options.max_bytes]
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
    rows = (line.split(",") for line in out.splitlines() if line.count(",") == 2)
    return {(kind, int(size)): float(time) for kind, size, time in rows if size.isdigit()}


def lead(cell: Cell, rounds: list[Round], rivals: list[str]) -> float | None:
    """coll's lead in one cell over the rival that comes closest, or None if none finished it."""
    pairs = ([r[name][cell] / r["coll"][cell] for r in rounds if cell in r[name]] for name in rivals)
    return min((statistics.median(ratios) for ratios in pairs if ratios), default=None)


def flag_exchange() -> str:
    """The time in which two cores swap a cache line, which says how far apart they are just now."""
    program = peers.CACHE / "floor"
    subprocess.run(["cc", "-O2", HERE / "floor.c", "-o", program], check=True)
    lines = subprocess.run([program], capture_output=True, text=True, check=True).stdout.splitlines()
    return next(line for line in lines if line.startswith("flag_exchange")).rsplit(",", 1)[1]


def main() -> None:
    options = parse_options()
    rivals = options.peers.split(",")
    source = HERE / ("mixed.c" if options.mixed else "collbench.c")
    programs = {name: peers.build(source, name) for name in rivals}
    programs["coll"] = peers.build(source, "mpich")
    before = flag_exchange()
    rounds = [
        {name: measure(name, program, options) for name, program in programs.items()} for _ in range(options.rounds)
    ]
    medians: Round = {name: {} for name in programs}
    ratios = {}
    print(f"microseconds, median of {options.rounds} rounds, {options.ranks} ranks")
    print(
        f"{'':15}{'seed' if options.mixed else 'bytes':>9}"
        + "".join(f"{name:>11}" for name in programs)
        + f"{'ratio':>8}"
    )
    for cell in rounds[0]["coll"]:
        row = f"{cell[0]:15}{cell[1]:9}"
        for name in programs:
            if times := [r[name][cell] for r in rounds if cell in r[name]]:
                medians[name][cell] = statistics.median(times)
            row += f"{medians[name][cell]:11.2f}" if times else f"{'-':>11}"
        if ratio := lead(cell, rounds, rivals):
            ratios[cell] = ratio
            row += f"{ratio:8.2f}"
        print(row)
    if not ratios:
        sys.exit("no peer finished any cell")
    worst = min(ratios, key=ratios.__getitem__)
    where = f"seed {worst[1]}" if options.mixed else f"{worst[0]}, {worst[1]} B"
    print(f"flag_exchange {before} µs before, {flag_exchange()} µs after")
    print(
        f"geometric mean {statistics.geometric_mean(ratios.values()):.2f}x the fastest peer; "
        f"worst cell {ratios[worst]:.2f}x ({where})"
    )
    if options.chart:
        options.chart.write_text(chart.draw(medians, ["allreduce", "bcast"], options.ranks))


if __name__ == "__main__":
    main()
