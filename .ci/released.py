#!/usr/bin/env python3
"""Fails if the snapshots in api/ lack anything that those of the last release, in api/released/, have."""

import re
import sys
from collections import defaultdict
from pathlib import Path

API = Path(__file__).resolve().parent.parent / "api"


def sections(path: Path) -> defaultdict[str, list[str]]:
    found, title = defaultdict[str, list[str]](list), ""
    for line in path.read_text().splitlines():
        if line.startswith("## "):
            title = line
        elif line:
            found[title].append(line)
    return found


def keeps(now: str, released: str) -> bool:
    """Whether a line is the released one, or has changed only in a way that breaks no program.

    A setting may get another default, a flag more values, and a non-exhaustive type more fields or variants. A C
    structure and its initialiser may get more members at the end, and a Python function more optional parameters.
    """
    if released.startswith("COLL_") and " " not in (name := released.partition("=")[0]):
        return now.startswith(f"{name}=")
    if "[possible values: " in released or released.startswith("#[non_exhaustive]"):
        words = iter(re.findall(r"[\w-]+", now))
        return all(word in words for word in re.findall(r"[\w-]+", released))
    if released.startswith("typedef struct") and "{" in released:
        return grows(now, released, "}", r"(.*; )?")
    if re.match(r"#define COLL_\w+_INIT ", released):
        return grows(now, released, "}", r"(, .*)?")
    if released.lstrip().startswith("def "):
        return grows(now, released, ") ->", r"((, )?(\*|\w+: [^=:]+=[^,]+))*")
    return now == released


def grows(now: str, released: str, end: str, addition: str) -> bool:
    """Whether the lines differ only by what the pattern `addition` matches, just before `end`."""
    head, _, tail = released.rpartition(end)
    return re.fullmatch(re.escape(head) + addition + re.escape(end + tail), now) is not None


def main() -> None:
    gone = []
    for path in sorted((API / "released").iterdir()):
        now = sections(API / path.name)
        for title, lines in sections(path).items():
            gone += [f"{path.name} {title}: {old}" for old in lines if not any(keeps(new, old) for new in now[title])]
    if gone:
        sys.exit("\n".join(["The last release had these, so programs may rely on them:", *gone]))


if __name__ == "__main__":
    main()
