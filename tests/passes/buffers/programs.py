"""Seeded programs that are crowded with shared buffers: updates, loops, branches, calls, aliases.

All arrays are small and of integers, so results compare exactly.
"""

from random import Random

ARRAY = "s32[16]{0}"
PRELUDE = """
sum {
  sum.a = s32[] parameter(0)
  sum.b = s32[] parameter(1)
  ROOT sum.c = s32[] add(sum.a, sum.b)
}
less {
  less.a = s32[] parameter(0)
  less.b = s32[] parameter(1)
  ROOT less.c = pred[] compare(less.a, less.b), direction=LT
}
"""


def program(seed, scheduled=False):
    rng = Random(seed)
    writer = _Writer(rng)
    given, returned = rng.randint(1, 3), rng.randint(1, 3)
    entry = _Body(writer, depth=0)
    entry.arrays += [entry.add(f"parameter({number})") for number in range(given)]
    entry.fill(rng.randint(3, 12))
    entry.add(f"tuple({entry.picks(returned)})", _tuple(returned))
    count = rng.randint(0, min(given, returned))
    pairs = zip(rng.sample(range(returned), count), rng.sample(range(given), count), strict=True)
    aliases = ", ".join(f"{{{output}}}: ({number}, {{}}, may-alias)" for output, number in pairs)
    header = "HloModule m" + ", is_scheduled=true" * scheduled
    header += f", input_output_alias={{ {aliases} }}" * bool(aliases)
    return "\n".join([header, PRELUDE, *writer.computations, entry.text("ENTRY main")])


def _tuple(count, *first):
    return f"({', '.join([*first, *[ARRAY] * count])})"


class _Writer:
    def __init__(self, rng):
        self.rng = rng
        self.count = 0
        self.computations = []
        self.callees = {}

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"


class _Body:
    def __init__(self, writer, depth):
        self.writer, self.rng, self.depth = writer, writer.rng, depth
        self.lines, self.arrays = [], []

    def add(self, operation, shape=ARRAY):
        name = self.writer.name("v")
        self.lines.append(f"  {name} = {shape} {operation}")
        return name

    def text(self, name):
        return "\n".join([f"{name} {{", *self.lines, "}"])

    def finish(self):
        name = self.writer.name("c")
        self.writer.computations.append(self.text(name))
        return name

    def pick(self):
        return self.rng.choice(self.arrays[-3:] if self.rng.random() < 0.5 else self.arrays)

    def picks(self, count):
        return ", ".join(self.pick() for _ in range(count))

    def number(self, value):
        return self.add(f"constant({value})", "s32[]")

    def scalar(self):
        if self.rng.random() < 0.5:
            return self.number(self.rng.randint(0, 12))
        first = self.add(f"slice({self.pick()}), slice={{[0:1]}}", "s32[1]{0}")
        return self.add(f"bitcast({first})", "s32[]")

    def unpack(self, whole, count, start=0):
        indices = range(start, start + count)
        return [self.add(f"get-tuple-element({whole}), index={index}") for index in indices]

    def fill(self, count):
        makers = [self.simple] * 5 + [self.update] * 3 + [self.fill_array, self.view, self.fused]
        makers += [self.loop, self.branch, self.call] * (self.depth < 2)
        for _ in range(count):
            self.arrays += self.rng.choice(makers)()

    def simple(self):
        a, b = self.pick(), self.pick()
        edge = f", control-predecessors={{{self.pick()}}}" * (self.rng.random() < 0.1)
        operation = self.rng.choice(
            [
                f"add({a}, {b})",
                f"subtract({a}, {b})",
                f"not({a})",
                f"copy({a})",
                f"reverse({a}), dimensions={{0}}",
                f"sort({a}), dimensions={{0}}, to_apply=less",
            ]
        )
        return [self.add(operation + edge)]

    def fill_array(self):
        value = self.number(self.rng.randint(0, 9))
        if self.rng.random() < 0.3:
            return [self.add(f"constant({{{', '.join(map(str, range(16)))}}})")]
        if self.rng.random() < 0.5:
            total = f"reduce({self.pick()}, {self.number(0)}), dimensions={{0}}, to_apply=sum"
            value = self.add(total, "s32[]")
        return [self.add(f"broadcast({value}), dimensions={{}}")]

    def view(self):
        square = self.add(f"bitcast({self.pick()})", "s32[4,4]{1,0}")
        if self.rng.random() < 0.5:
            square = self.add(f"transpose({square}), dimensions={{1,0}}", "s32[4,4]{1,0}")
        return [self.add(f"bitcast({square})")]

    def update(self):
        target, at = self.pick(), self.scalar()
        source, start = self.rng.choice([target, self.pick()]), self.rng.choice([at, self.scalar()])
        part = self.add(f"dynamic-slice({source}, {start}), dynamic_slice_sizes={{4}}", "s32[4]{0}")
        part = self.add(f"negate({part})", "s32[4]{0}")
        return [self.add(f"dynamic-update-slice({target}, {part}, {at})")]

    def fused(self):
        inner = _Body(self.writer, self.depth + 1)
        inner.arrays.append(inner.add("parameter(0)"))
        inner.add(f"dynamic-update-slice({inner.arrays[0]}, {inner.head()}, {inner.number(2)})")
        return [self.add(f"fusion({self.pick()}), kind=kLoop, calls={inner.finish()}")]

    def head(self):
        start = self.rng.choice([0, 2])
        return self.add(f"slice({self.pick()}), slice={{[{start}:{start + 4}]}}", "s32[4]{0}")

    def loop(self):
        count = self.rng.randint(1, 3)
        state = _tuple(count, "s32[]")
        test, body = _Body(self.writer, 2), _Body(self.writer, self.depth + 1)
        counter = test.add(
            f"get-tuple-element({test.add('parameter(0)', state)}), index=0", "s32[]"
        )
        test.add(
            f"compare({counter}, {test.number(self.rng.randint(0, 3))}), direction=LT", "pred[]"
        )
        given = body.add("parameter(0)", state)
        counter = body.add(f"get-tuple-element({given}), index=0", "s32[]")
        following = body.add(f"add({counter}, {body.number(1)})", "s32[]")
        body.arrays += body.unpack(given, count, 1)
        if self.rng.random() < 0.3:
            body.arrays.append(body.add(f"broadcast({counter}), dimensions={{}}"))
        body.fill(self.rng.randint(0, 5))
        body.add(f"tuple({following}, {body.picks(count)})", state)
        start = self.add(f"tuple({self.number(0)}, {self.picks(count)})", state)
        loop = self.add(f"while({start}), condition={test.finish()}, body={body.finish()}", state)
        return self.unpack(loop, count, 1)

    def callee(self, given, returned):
        """A computation from one tuple to another; often one that is called elsewhere too."""
        known = self.writer.callees.setdefault((given, returned), [])
        if known and self.rng.random() < 0.4:
            return self.rng.choice(known)
        body = _Body(self.writer, self.depth + 1)
        body.arrays += body.unpack(body.add("parameter(0)", _tuple(given)), given)
        body.fill(self.rng.randint(0, 3))
        body.add(f"tuple({body.picks(returned)})", _tuple(returned))
        known.append(body.finish())
        return known[-1]

    def argument(self, count):
        return self.add(f"tuple({self.picks(count)})", _tuple(count))

    def call(self):
        given, returned = self.rng.randint(1, 2), self.rng.randint(1, 2)
        call = f"call({self.argument(given)}), to_apply={self.callee(given, returned)}"
        return self.unpack(self.add(call, _tuple(returned)), returned)

    def branch(self):
        given, returned = self.rng.randint(1, 2), self.rng.randint(1, 2)
        first = self.argument(given)
        second = self.rng.choice([first, self.argument(given)])
        which = self.add(f"and({self.scalar()}, {self.number(1)})", "s32[]")
        branches = f"{self.callee(given, returned)}, {self.callee(given, returned)}"
        operation = f"conditional({which}, {first}, {second}), branch_computations={{{branches}}}"
        return self.unpack(self.add(operation, _tuple(returned)), returned)
