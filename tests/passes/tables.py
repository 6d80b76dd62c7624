"""Tables of small modules, each with what a pass must make of it.

A case starts with `# pipeline: title`. Then come the module's header attributes after a `@`, any
computations, and the entry's instructions, of which the last is the root. The functions in
`FUNCTIONS` need no definition. The last line is `=> expression` for the new root, `=> unchanged`,
or `=> name*2 other*0` for how many instructions have these opcodes. A title that ends in
`(unlike XLA)` marks a case in which XLA's pass of that name decides otherwise.
"""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

FUNCTIONS = {
    f"{name}_{kind}": f"{name}_{kind} {{\n a = {kind}[] parameter(0)\n b = {kind}[] parameter(1)\n"
    f" c = {operation.format(kind)}\n}}"
    for kind in ("f32", "bf16", "s32")
    for name, operation in {
        "add": "{}[] add(a, b)",
        "max": "{}[] maximum(a, b)",
        "sub": "{}[] subtract(a, b)",
        "ge": "pred[] compare(a, b), direction=GE",
    }.items()
}


class Case(NamedTuple):
    passes: str
    title: str
    text: str
    expected: str


def module_of(body):
    """The text of a module, from the short form of a table."""
    header = "".join(f", {each}" for each in re.findall(r"^@ (.*)", body, re.MULTILINE))
    callees, _, entry = re.sub(r"^@ .*\n", "", body, flags=re.MULTILINE).rpartition("\n}\n")
    parts = [text for name, text in FUNCTIONS.items() if re.search(rf"\b{name}\b", body)]
    parts += [callees + "\n}"] * bool(callees)
    return "\n".join([f"HloModule m{header}", *parts, "ENTRY main {", entry, "}"])


def read_cases():
    """The cases of every `cases.txt` beside this file's folders."""
    cases = []
    for path in sorted(Path(__file__).parent.glob("*/cases.txt")):
        found = re.findall(
            r"^# (\S+): (.*)\n((?:[^=].*\n)*)=> (.*)", path.read_text(), re.MULTILINE
        )
        assert len(found) == path.read_text().count("\n=> "), path
        cases += [Case(a, b, module_of(body), expected) for a, b, body, expected in found]
    return cases


def each_of(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: f"{case.passes}: {case.title}")
