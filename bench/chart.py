"""Draws latency against size as SVG, both on logarithmic scales, with one panel for each collective."""

from math import ceil, floor, log10

Times = dict[str, dict[tuple[str, int], float]]

STYLES = {
    "coll": ("coll", "#d1242f"),
    "openmpi": ("Open MPI", "#0969da"),
    "ucc": ("UCC", "#1a7f37"),
    "mpich": ("MPICH", "#9a6700"),
    "intel": ("Intel MPI", "#8250df"),
}
WIDTH, HEIGHT, LEFT, TOP, GAP = 350, 280, 60, 40, 70


def size_name(size: int) -> str:
    power = min((size.bit_length() - 1) // 10, 3)
    return f"{size >> (10 * power)} {['B', 'KiB', 'MiB', 'GiB'][power]}"


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#24292f") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def panel(times: Times, collective: str, left: int) -> list[str]:
    lines = {
        name: sorted((size, time) for (kind, size), time in cells.items() if kind == collective)
        for name, cells in times.items()
    }
    sizes = [size for size, _ in lines["coll"]]
    if len(sizes) < 2:
        return []
    exponents = [log10(time) for line in lines.values() for _, time in line]
    low, high = floor(min(exponents)), ceil(max(exponents))

    def x(size: int) -> float:
        return left + WIDTH * log10(size / sizes[0]) / log10(sizes[-1] / sizes[0])

    def y(exponent: float) -> float:
        return TOP + HEIGHT * (high - exponent) / (high - low)

    parts = [text(left + WIDTH / 2, TOP - 15, f"{collective}, microseconds")]
    for exponent in range(low, high + 1):
        parts.append(f'<path d="M{left} {y(exponent):.0f}h{WIDTH}" stroke="#d0d7de"/>')
        parts.append(text(left - 6, y(exponent) + 4, f"{10.0**exponent:g}", "end"))
    parts += [text(x(size), TOP + HEIGHT + 18, size_name(size)) for size in sizes]
    for name, line in lines.items():
        points = " ".join(f"{x(size):.1f},{y(log10(time)):.1f}" for size, time in line)
        stroke = f'stroke="{STYLES[name][1]}" stroke-width="{3 if name == "coll" else 1.3}"'
        parts.append(f'<polyline points="{points}" fill="none" {stroke}/>')
    return parts


def draw(times: Times, collectives: list[str], conditions: str) -> str:
    width, height = len(collectives) * (WIDTH + GAP) + LEFT - GAP // 2, TOP + HEIGHT + 55
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for nth, collective in enumerate(collectives):
        parts += panel(times, collective, LEFT + nth * (WIDTH + GAP))
    for nth, name in enumerate(times):
        parts.append(text(LEFT + 100 * nth, height - 12, f"━ {STYLES[name][0]}", "start", STYLES[name][1]))
    parts.append(text(width - 20, height - 12, f"{conditions}; lower is better", "end"))
    return "\n".join([*parts, "</svg>\n"])
