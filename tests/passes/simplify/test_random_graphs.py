"""Graphs with few shapes, attributes and callees, so that much is merged and one edit meets the
traces of another: an instruction that changed shape, or a callee that lost a result."""

import random

from hypothesis import given
from hypothesis import strategies as st

import hlo_opt
from tests.passes.simplify.notation import assert_same_bits

SIZES = ["2,6", "3,4", "2,2,3", "12", "1,12"]
ROW = "s32[12]"
STATE = f"(s32[], {ROW}, {ROW})"
PRELUDE = f"""sum {{ a = s32[] parameter(0); b = s32[] parameter(1); ROOT c = s32[] add(a, b) }}
    test {{ s = {STATE} parameter(0); i = get-tuple-element(s), index=0; n = s32[] constant(2)
        ROOT go = compare(i, n), direction=LT }}"""


class Writer:
    """Writes computations from the bottom up. Each takes and gives a counter and two rows."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.bodies, self.copies, self.fuses = [], [], self.random.random() < 0.3
        for _ in range(self.random.randint(1, 4)):
            self.bodies.append(self.body())

    def text(self):
        named = [f"f{number} {body}" for number, body in enumerate(self.bodies)]
        return "\n".join([PRELUDE, *self.copies, *named]).replace(";", "\n")

    def add(self, line):
        self.lines.append(f"v{len(self.lines)} = {line}")
        return f"v{len(self.lines) - 1}"

    def value(self, sizes):
        name, own = self.pick(self.values[-self.pick([2, 4, 99]) :])
        if own != sizes:
            self.values.append((name := self.add(f"s32[{sizes}] reshape({name})"), sizes))
        return name

    def number(self):
        return self.add(f"s32[] constant({self.pick([0, 1, 1, 2])})")

    def flag(self):
        left = self.pick([self.counter, self.number(), self.number()])
        return self.add(f"compare({left}, {self.number()}), direction=LT")

    def body(self):
        self.lines = []
        state = self.add(f"{STATE} parameter(0)")
        if self.random.random() < 0.2:
            state = self.add(f"opt-barrier({state})")
        self.counter, *rows = (self.add(f"get-tuple-element({state}), index={n}") for n in range(3))
        self.values = [(row, "12") for row in rows]
        steps = [self.elementwise] * 4 + [self.window] * 3 + [self.total, self.choice, self.fusion]
        for _ in range(self.random.randint(1, 12)):
            self.pick(steps + [self.caller] * 3 * bool(self.bodies))(self.pick(SIZES))
        step = self.add(f"add({self.counter}, {self.add('s32[] constant(1)')})")
        mixed = self.value("12")
        for name, _ in self.random.sample(self.values, len(self.values) // 2):
            mixed = self.add(f"subtract({self.add(f'{ROW} reshape({name})')}, {mixed})")
        rows = self.random.sample([mixed, self.pick([self.value("12"), *rows])], 2)
        self.add(f"tuple({step}, {', '.join(rows)})")
        return f"{{ {'; '.join(self.lines)} }}"

    def elementwise(self, sizes):
        opcode = self.pick(["add", "subtract", "multiply", "not", "not"])
        operands = ", ".join(self.value(sizes) for _ in range(1 if opcode == "not" else 2))
        self.values.append((self.add(f"s32[{sizes}] {opcode}({operands})"), sizes))

    def window(self, _):
        """The same slice of one value in two shapes."""
        (name, _), parts = self.pick(self.values[-2:]), []
        for sizes in self.random.sample(SIZES[:2], 2):
            whole = self.add(f"s32[{sizes}] reshape({name})")
            part = self.add(f"slice({whole}), slice={{[1:2], [0:2]}}")
            parts.append(self.add(f"s32[1,2,3] broadcast({part}), dimensions={{0,1}}"))
        self.values.append(
            (self.add(f"concatenate({', '.join(parts)}), dimensions={{0}}"), SIZES[2])
        )

    def total(self, sizes):
        operands = f"{self.value(sizes)}, {self.number()}"
        every = ",".join(map(str, range(sizes.count(",") + 1)))
        total = self.add(f"reduce({operands}), dimensions={{{every}}}, to_apply=sum")
        self.values.append((self.add(f"s32[{sizes}] broadcast({total}), dimensions={{}}"), sizes))

    def choice(self, sizes):
        operands = f"{self.flag()}, {self.value(sizes)}, {self.value(sizes)}"
        self.values.append((self.add(f"select({operands})"), sizes))

    def fusion(self, _):
        if self.fuses:
            name = f"fused{len(self.copies)}"
            self.copies.append(f"""{name} {{ p = {ROW} parameter(0); a = not(p)
                b = multiply(p, p); ROOT t = tuple(a, b) }}""")
            row = self.pick(self.values[:2] + self.values[-2:])[0]
            row = self.add(f"{ROW} reshape({row})")
            self.unpack(f"({ROW}, {ROW}) fusion({row}), kind=kLoop, calls={name}", (0, 1))
            (a, _), (b, _) = self.values.pop(), self.values.pop()
            self.values.append((self.add(f"select({self.flag()}, {a}, {b})"), "12"))

    def caller(self, _):
        first, second = (f"f{self.random.randrange(len(self.bodies))}" for _ in range(2))
        state = self.add(f"tuple({self.number()}, {self.value('12')}, {self.value('12')})")
        branches = f"true_computation={first}, false_computation={second}"
        ways = [
            f"call({state}), to_apply={first}",
            f"while({state}), condition=test, body={first}",
            f"conditional({self.flag()}, {state}, {state}), {branches}",
        ]
        self.unpack(f"{STATE} {self.pick(ways)}", (1, 2))

    def unpack(self, line, indices):
        result = self.add(line)
        self.values += [
            (self.add(f"get-tuple-element({result}), index={n}"), "12") for n in indices
        ]


def check(seed, passes="simplify"):
    before = hlo_opt.parse(Writer(seed).text())
    after = before.clone()
    hlo_opt.run_passes(after, passes)
    assert_same_bits(before, after, seeds=(seed, seed + 1))


@given(st.integers(0, 10**9))
def test_results_keep_their_bits(seed):
    check(seed)
