#!/usr/bin/env python3
"""Checks that each top-level module of a crate imports only from the layers below its own.

The layers are the rows of the table in the crate's `src/lib.rs`, highest first. A row's first column names
its modules in backticks. An import through `lib.rs`, such as `crate::Error`, would hide which module it
needs, so it is refused too.

    scripts/check_layers.py crates/batcher ...
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

COMMENT_OR_LITERAL = re.compile(r"""//.*|'(?:\\.|[^'\\])'|"(?:\\[\s\S]|[^"\\])*\"""")
INLINE_TESTS = "#[cfg(test)]\nmod tests {"


def read_layers(lib: Path) -> dict[str, int]:
    """Each module's row in the table, from 0 at the top."""
    rows = re.findall(r"^//! \| (`[^|]*)\|", lib.read_text(), flags=re.MULTILINE)
    return {module: row for row, cell in enumerate(rows) for module in re.findall(r"`(\w+)`", cell)}


def first_names(code: str) -> Iterator[str]:
    """The names at the start of `a::b`, or of each path in `{a::b, c::{d, e}}`."""
    if not code.startswith("{"):
        yield from re.findall(r"\A(?:\w+|\*)", code)
        return
    depth = 0
    for at, character in enumerate(code):
        depth += (character == "{") - (character == "}")
        if depth == 0:
            return
        if depth == 1 and character in "{,":
            yield from first_names(code[at + 1 :].lstrip())


def imports(file: Path, source: Path) -> Iterator[tuple[int, str]]:
    """The line and the first name of each path in `file` that starts at the root of the crate."""
    code = COMMENT_OR_LITERAL.sub(lambda found: "\n" * found[0].count("\n"), file.read_text())
    tests_start = code.find(INLINE_TESTS) if INLINE_TESTS in code else len(code)
    file_depth = len(file.relative_to(source).parts) - (file.name == "mod.rs")
    for path in re.finditer(r"\bcrate::|(?:\bsuper::)+", code):
        depth = file_depth + (path.start() > tests_start)
        if path[0] == "crate::" or path[0].count("super") >= depth:
            line = code.count("\n", 0, path.start()) + 1
            yield from ((line, name) for name in first_names(code[path.end() :]))


def problems(crate: Path) -> Iterator[str]:
    source = crate / "src"
    layers = read_layers(source / "lib.rs")
    modules = {path.stem for path in source.iterdir()} - {"lib"}
    for module in sorted(modules ^ set(layers)):
        yield f"{source}/lib.rs: `{module}` must be both a module and in the table of layers"
    for file in sorted(source.rglob("*.rs")):
        module = file.relative_to(source).parts[0].removesuffix(".rs")
        if module not in layers:
            continue
        for line, name in imports(file, source):
            if name not in layers:
                yield f"{file}:{line}: import `{name}` from the module that defines it, not through lib.rs"
            elif name != module and layers[name] <= layers[module]:
                yield f"{file}:{line}: `{module}` imports `{name}`, which is not in a layer below it"


def main() -> int:
    found = [problem for crate in sys.argv[1:] for problem in problems(Path(crate))]
    print("\n".join(found) or "every import goes to a lower layer")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
