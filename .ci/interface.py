#!/usr/bin/env python3
"""Compares coll's public interface with the snapshots in api/, or with --update, rewrites those.

Run `cargo doc -p coll --no-deps -F serde` and `cargo build --release` first. The API is read from
rustdoc's pages, since those, unlike its JSON, include the types that `coll` re-exports from its
inner crates. Another version of rustdoc may lay a signature out differently.
"""

import argparse
import ast
import difflib
import html
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
HEADER = ROOT / "coll-c/include/coll.h"
# The built-in backends implement public traits, but programs cannot name them.
INTERNAL = re.compile(r" for (SharedMemory|Sleeper|Tcp|Verbs|Watch)\b")
SIGNATURE = re.compile(
    r'<pre class="rust item-decl">(?P<item>.*?)</pre>'
    r'|<h3 class="code-header">(?P<block>.*?)</h3>|<h4 class="code-header">(?P<member>.*?)</h4>'
    r'|<h2 id="(?P<section>[a-z-]+)" class="(?:[a-z]+ )?section-header"',
    re.DOTALL,
)


def plain(markup: str) -> str:
    markup = re.sub(r'<summary.*?</summary>|<a href="#" class="tooltip".*?</a>', "", markup)
    markup = re.sub(r'(?<=title="type std::io::error::Result">)', "io::", markup)
    words = html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"</?div[^>]*>", " ", markup))).split()
    return re.sub(r"(?<=\() |, (?=\))|,$", "", " ".join(words))


def signatures(page: str) -> Iterator[str]:
    """What a page declares, less what any type gets and what a trait already says of its methods."""
    section = ""
    for found in SIGNATURE.finditer(page):
        kind = found.lastgroup or ""
        text = plain(found[kind])
        if kind == "section":
            section = text
        elif section == "synthetic-implementations":
            if re.search(r"\b(Send|Sync) for", text):
                yield text
        elif kind == "item" and not section:
            text = re.sub(r" // (Required|Provided) [a-z]+| // .*", "", text)
            yield re.sub(r" (?=(?<!unsafe )(unsafe )?fn \w)", "\n    ", text) if " trait " in text else text
        elif section == "implementations":
            yield f"    {text}" if kind == "member" else text
        elif section in ("trait-implementations", "foreign-impls", "implementors"):
            if INTERNAL.search(text):
                continue
            if kind == "block" or text.startswith("type "):
                yield f"    {text}" if kind == "member" else text


def rust_api() -> Iterator[str]:
    pages = TARGET / "doc/coll"
    borrowed = re.findall(r"<code>(pub use .*?)</code>", (pages / "index.html").read_text())
    yield from dict.fromkeys(map(plain, borrowed))
    listed = re.findall(r'<a href="([^"#]+\.html)">([\w:]+)</a>', (pages / "all.html").read_text())
    for link, name in sorted(listed, key=lambda item: item[1]):
        if not link.startswith(".."):
            yield f"\n## coll::{name}"
            yield from signatures((pages / link).read_text())


def coll(*arguments: str, **settings: str) -> str:
    clean = {name: value for name, value in os.environ.items() if not name.startswith("COLL_")} | settings
    command = [str(TARGET / "release/coll"), *arguments]
    return subprocess.run(command, env=clean, check=True, stdout=subprocess.PIPE, text=True).stdout


def arguments(help_text: str) -> Iterator[str]:
    """Each argument that a command's help lists, with its default and the values that it takes."""
    pieces = re.split(r"^ {2,6}((?:-\w, )?--\S+(?: \[?<\S+>\]?)?|[<\[][A-Z]\S*)", help_text, flags=re.MULTILINE)
    for name, description in zip(pieces[1::2], pieces[2::2], strict=True):
        yield " ".join([name, *re.findall(r"\[(?:default|possible values): .*?\]", " ".join(description.split()))])


def program() -> Iterator[str]:
    commands = re.findall(r"^  ([a-z]+)  ", coll("-h").split("Options:")[0], re.MULTILINE)
    for command in (command for command in commands if command != "help"):
        yield f"\n## coll {command}"
        yield from arguments(coll(command, "-h"))
    yield "\n## settings"
    yield from re.findall(r"^  (COLL_.*) \(default\)$", coll("info"), re.MULTILINE)
    yield "\n## JSON"
    report = json.loads(coll("perf", "allreduce", "-n", "1", "--sizes", "8", "--calls", "1", "--format", "json"))
    yield from report
    yield from (f"results[].{key}" for key in report["results"][0])
    info = json.loads(coll("info", "--format", "json"))
    yield from (f"info: {key}" for key in info)
    yield from (f"machine.{key}" for key in info["machine"])
    yield "\n## JSON of coll status"
    yield from status_words()
    yield "\n## timeline"
    yield from timeline_keys()
    yield "\n## tuning file"
    yield from tuning_keys()


def status_words() -> Iterator[str]:
    """The keys and the fixed values, by the function that writes them. No one job would show them all."""
    pieces = re.split(r"\bfn (\w+)", (ROOT / "coll-cli/src/status/json.rs").read_text())
    for name, body in zip(pieces[1::2], pieces[2::2], strict=True):
        for word, is_key in re.findall(r'"([a-z_-]+)"(:?)', body):
            yield f"{name}.{word}" if is_key else f'{name}: "{word}"'


def timeline_keys() -> Iterator[str]:
    """What coll adds to the Trace Event format, for the job and for a call."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        coll("perf", "bcast", "-n", "2", "--sizes", "8", "--calls", "1", COLL_TRACE=str(path))
        trace = json.loads(path.read_text())
    yield from (f"otherData.{key}" for key in trace["otherData"])
    call = next(event for event in trace["traceEvents"] if event.get("cat") == "call")
    yield from (f"call: args.{key}" for key in call["args"])


def tuning_keys() -> Iterator[str]:
    source = (ROOT / "coll/src/config/tuning.rs").read_text()
    (top,) = re.findall(r"self\.fields\(top.*", source)
    (rule,) = re.findall(r"const KEYS: .*?\];", source, re.DOTALL)
    yield from re.findall(r'"(\w+)"', top)
    yield from (f"rule[].{key}" for key in re.findall(r'"(\w+)"', rule))


def c_api() -> Iterator[str]:
    """The header's macros and declarations. Its functions must be exactly the symbols that the library exports."""
    header = re.sub(r"/\*.*?\*/|#ifdef __cplusplus.*?#endif", "", HEADER.read_text(), flags=re.DOTALL)
    command = ["nm", "--dynamic", "--defined-only", "--format=just-symbols", str(TARGET / "release/libcoll.so")]
    exported = set(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split())
    if odd := exported ^ set(re.findall(r"\b(coll_\w+)\(", header)):
        sys.exit(f"coll.h and libcoll.so disagree on: {', '.join(sorted(odd))}")
    yield from re.findall(r"^#define (?!COLL_H$|COLL_VERSION ).*", header, re.MULTILINE)
    code = " ".join(re.sub(r"^#.*", "", header, flags=re.MULTILINE).split())
    for declaration in re.findall(r"[^ ;](?:[^;{]|\{.*?\})*;", code):
        yield from re.findall(r"\w+ = [-\w]+", declaration) or [declaration]


def declarations(body: list[ast.stmt], indent: str = "") -> Iterator[str]:
    """The public functions, classes and attributes among some statements."""
    for node in body:
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) if re.match("_[^_]", name):
                pass
            case ast.FunctionDef(name="__init__"):
                # Only the package itself calls a constructor that takes a native object.
                if "_native" not in (parameters := ast.unparse(node.args)):
                    yield f"{indent}def __init__({parameters}) -> None"
                yield from (indent + it for it in re.findall(r"(self\.[a-z]\w*(?:: .*?)?) = ", ast.unparse(node)))
            case ast.FunctionDef(name=name, decorator_list=[ast.Name(id="property")], returns=ast.expr() as returns):
                yield f"{indent}self.{name}: {ast.unparse(returns)}"
            case ast.FunctionDef(name=name, args=arguments, returns=returns):
                yield f"{indent}def {name}({ast.unparse(arguments)}) -> {ast.unparse(returns) if returns else ''}"
            case ast.ClassDef(name=name, bases=bases):
                yield f"\n## coll.{name}\nclass {name}({', '.join(map(ast.unparse, bases))})"
                yield from declarations(node.body, "    ")
            case ast.Assign() | ast.AnnAssign() if not ast.unparse(node).startswith("_"):
                yield indent + ast.unparse(node)


def python_api() -> Iterator[str]:
    """What `coll/__init__.py` imports, as its sources and its stubs declare it."""
    package = ROOT / "coll-py/python/coll"
    for node in ast.parse((package / "__init__.py").read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.module:
            (source,) = package.glob(node.module.removeprefix("coll.") + ".py*")
            named = {getattr(each, "name", None): each for each in ast.parse(source.read_text()).body}
            for alias in node.names:
                if not isinstance(named.get(alias.name), ast.ClassDef):
                    yield f"\n## coll.{alias.asname or alias.name}"
                yield from declarations([named[alias.name]]) if alias.name in named else [alias.asname or alias.name]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--update", action="store_true", help="accept the changes")
    update = parser.parse_args().update
    changes: list[str] = []
    snapshots = {"rust.txt": rust_api(), "program.txt": program(), "c.txt": c_api(), "python.txt": python_api()}
    for name, lines in snapshots.items():
        path, now = ROOT / "api" / name, "\n".join(lines).lstrip() + "\n"
        if update:
            path.write_text(now)
        changes += difflib.unified_diff(path.read_text().splitlines(True), now.splitlines(True), f"api/{name}", "now")
    if changes:
        sys.exit("".join(changes) + "\nThe interface has changed. If no program can break, run this with --update.")


if __name__ == "__main__":
    main()
