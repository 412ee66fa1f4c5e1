#!/usr/bin/env python3
"""Checks the layers of prov/, for `make lint`. Run it in the top directory.

Makefile.am lists the sources from the bottom up. No file may include a later one, or name what a
later one defines. A field of struct shm_iface, shm_peer or shm_op has its owner in a comment beside
it, a file or a folder, and no other may assign to it.
"""
import re
import sys
from collections.abc import Iterator
from pathlib import Path

DEFINITION = re.compile(r"^(?!static|typedef|extern)\w[^(;=]*?(\w+)(?:\([^;{]*\)\n\{| = )", re.MULTILINE)
OWNED_FIELD = re.compile(r"^\t+\S.*?(\w+)(?:\[\w+\])?; /\* ([\w/(|)]+) \*/$", re.MULTILINE)
HOLDERS = {"iface": r"\biface(?:->|\.)", "peer": r"\bpeer\)?->", "op": r"\bop->"}
SUBFIELDS = r"(?:\.\w+|\[[^]]*\])*"


def code_of(path: Path) -> str:
    """The text without comments and strings, but with every line."""
    return re.sub(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"', lambda m: "\n" * m[0].count("\n"),
                  path.read_text(), flags=re.DOTALL)


def upward_references(files: list[Path]) -> Iterator[str]:
    rank = {path: i for i, path in enumerate(files)}
    for path in files:  # A header stands where its source does, unless it is listed before it.
        if path.suffix == ".h":
            rank[path] = min(rank[path], rank.get(path.with_suffix(".c"), len(files)))
    definers = {name: path for path in files if path.suffix == ".c"
                for name in DEFINITION.findall(code_of(path))}
    for path in files:
        for header in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE):
            if rank.get(Path("prov", header), len(files)) > rank[path]:
                yield f"{path}: includes {header}, which is above it"
        code = code_of(path)
        if path.suffix == ".h":
            code = "".join(re.findall(r"^\t+\S.*\n", code, re.MULTILINE))
        for name in sorted(set(re.findall(r"\w+", code)) & definers.keys()):
            if rank[definers[name]] > rank[path]:
                yield f"{path}: uses {name} of {definers[name]}, which is above it"


def foreign_writes(files: list[Path]) -> Iterator[str]:
    for struct, holder in HOLDERS.items():
        for field, owner in OWNED_FIELD.findall(Path(f"prov/shm/core/{struct}.h").read_text()):
            write = re.compile(rf"{holder}{field}\b{SUBFIELDS}(?:\s*[-+|&^]?=(?!=)|\+\+|--)"
                               rf"|(?:\+\+|--){holder}{field}\b")
            for path in files:
                if not re.match(rf"prov/shm/{owner}[./]", str(path)) and write.search(code_of(path)):
                    yield f"{path}: assigns to the {struct}'s {field}, which {owner} owns"


def main() -> int:
    listed = re.findall(r"prov/[\w/]+\.[ch]\b", Path("Makefile.am").read_text())
    files = [Path(name) for name in dict.fromkeys(listed)]
    faults = [f"{path}: is not listed in Makefile.am"
              for path in Path("prov").rglob("*.[ch]") if path not in files]
    faults += [*upward_references(files), *foreign_writes(files)]
    print(*faults, sep="\n", end="\n" if faults else "", file=sys.stderr)
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
