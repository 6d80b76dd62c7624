"""Seeded programs that are dense in transfers, reuse, side effects and control flow."""

from random import Random

ARRAYS = ("f32[16]", "f32[32]", "f64[16]", "s32[16]")
PRELUDE = """
plus {
  l = f32[] parameter(0)
  r = f32[] parameter(1)
  ROOT s = f32[] add(l, r)
}
"""


def program(seed, length=14, depth=2):
    """The text of a valid module."""
    writer = _Writer(Random(seed))
    writer.computation("ENTRY main", list(ARRAYS), None, length, depth)
    return "HloModule generated, is_scheduled=true\n" + "\n".join(writer.texts)


def _tuple(shapes):
    return f"({', '.join(shapes)})"


class _Writer:
    def __init__(self, random):
        self.random = random
        self.texts = [PRELUDE]
        self.count = 0
        self.callable = []

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def computation(self, name, shapes, results, length, depth, counts=False):
        """From a tuple of `shapes` to one of `results`; a counter leads both if it `counts`."""
        body = _Body(self, depth)
        state = body.emit(_tuple(["s32[]"] * counts + shapes), "parameter(0)")
        elements = body.unpack(state, ["s32[]"] * counts + shapes)
        for _ in range(length):
            self.random.choice(body.moves)()
        while body.started:
            body.finish()
        results = results or self.random.choices(ARRAYS, k=3)
        values = [body.pick(shape) for shape in results]
        if counts:
            values.insert(0, body.emit("s32[]", f"add({elements[0]}, {body.constant(1)})"))
        body.pack(values, ["s32[]"] * counts + results)
        self.texts.append(name + " {\n  " + "\n  ".join(body.lines) + "\n}\n")
        return name


class _Body:
    def __init__(self, writer, depth):
        self.writer, self.random, self.depth = writer, writer.random, depth
        self.lines, self.names, self.started = [], [], []
        self.values = {shape: [] for shape in ARRAYS}
        self.moves = [self.elementwise] * 4 + [self.start] * 3 + [self.finish] * 2
        self.moves += [self.copy, self.resize, self.dot, self.effect, self.total]
        self.moves += [self.call, self.loop, self.branch] * bool(depth)

    def emit(self, shape, text):
        name = self.writer.name("v")
        if self.names and self.random.random() < 0.04 and "constant" not in text:
            text += f", control-predecessors={{{self.random.choice(self.names)}}}"
        self.lines.append(f"{name} = {shape} {text}")
        self.names.append(name)
        self.values.get(shape, []).append(name)
        return name

    def constant(self, value, kind="s32"):
        return self.emit(f"{kind}[]", f"constant({value})")

    def pick(self, shape):
        if not self.values[shape]:
            self.emit(shape, "iota(), iota_dimension=0")
        return self.random.choice(self.values[shape][-4:])

    def pack(self, values, shapes):
        return self.emit(_tuple(shapes), f"tuple({', '.join(values)})")

    def unpack(self, value, shapes):
        return [
            self.emit(s, f"get-tuple-element({value}), index={i}") for i, s in enumerate(shapes)
        ]

    def elementwise(self):
        shape = self.random.choice(ARRAYS)
        opcode = self.random.choice(["add", "subtract", "maximum", "divide"])
        self.emit(shape, f"{opcode}({self.pick(shape)}, {self.pick(shape)})")

    def copy(self):
        shape = self.random.choice(ARRAYS)
        self.emit(shape, f"copy({self.pick(shape)})")

    def start(self):
        shape = self.random.choice(ARRAYS)
        if shape.startswith("f32") and self.random.random() < 0.4:
            text = f"all-reduce-start({self.pick(shape)}), replica_groups={{}}, to_apply=plus"
            self.started.append((shape, f"all-reduce-done({self.emit(shape, text)})"))
            self.values[shape].pop()
        else:
            start = self.emit(_tuple([shape, shape, "u32[]"]), f"copy-start({self.pick(shape)})")
            self.started.append((shape, f"copy-done({start})"))

    def finish(self):
        if self.started:
            self.emit(*self.started.pop(self.random.randrange(len(self.started))))

    def resize(self):
        if self.random.random() < 0.5:
            halves = f"{self.pick('f32[16]')}, {self.pick('f32[16]')}"
            self.emit("f32[32]", f"concatenate({halves}), dimensions={{0}}")
        else:
            operands = f"{self.pick('f32[32]')}, {self.constant(3)}"
            self.emit("f32[16]", f"dynamic-slice({operands}), dynamic_slice_sizes={{16}}")

    def dot(self):
        shape = self.random.choice(ARRAYS)
        dims = "lhs_batch_dims={0}, rhs_batch_dims={0}"
        self.emit(shape, f"dot({self.pick(shape)}, {self.pick(shape)}), {dims}")

    def effect(self):
        shape = self.random.choice(ARRAYS)
        if self.random.random() < 0.5:
            token = self.emit("token[]", "after-all()")
            self.emit("token[]", f"outfeed({self.pick(shape)}, {token}), outfeed_shape={shape}")
        else:
            attributes = 'custom_call_target="log", custom_call_has_side_effect=true'
            result = self.random.choice([shape, "()"])
            self.emit(result, f"custom-call({self.pick(shape)}), {attributes}")

    def total(self):
        operands = f"{self.pick('f32[16]')}, {self.constant(0, 'f32')}"
        total = self.emit("f32[]", f"reduce({operands}), dimensions={{0}}, to_apply=plus")
        self.emit("f32[16]", f"broadcast({total}), dimensions={{}}")
        return total

    def callee(self, shapes, counts=False):
        name, length = self.writer.name("f"), self.random.randrange(7)
        return self.writer.computation(name, shapes, shapes, length, self.depth - 1, counts)

    def arguments(self, shapes):
        return self.pack([self.pick(shape) for shape in shapes], shapes)

    def call(self):
        known = self.writer.callable
        if not known or self.random.random() < 0.6:
            shapes = self.random.choices(ARRAYS, k=2)
            known.append((self.callee(shapes), shapes))
        name, shapes = known[-1]
        call = self.emit(_tuple(shapes), f"call({self.arguments(shapes)}), to_apply={name}")
        self.unpack(call, shapes)

    def branch(self):
        shapes = self.random.choices(ARRAYS, k=2)
        test = self.emit(
            "pred[]", f"compare({self.total()}, {self.constant(0, 'f32')}), direction=GT"
        )
        operands = f"{test}, {self.arguments(shapes)}, {self.arguments(shapes)}"
        callees = f"true_computation={self.callee(shapes)}, false_computation={self.callee(shapes)}"
        self.unpack(self.emit(_tuple(shapes), f"conditional({operands}), {callees}"), shapes)

    def loop(self):
        shapes = self.random.choices(ARRAYS, k=3)
        state, test = ["s32[]", *shapes], self.writer.name("test")
        self.writer.texts.append(f"""{test} {{
          {test}.state = {_tuple(state)} parameter(0)
          {test}.count = s32[] get-tuple-element({test}.state), index=0
          {test}.limit = s32[] constant({self.random.choice([0, 1, 3, 3])})
          ROOT {test}.more = pred[] compare({test}.count, {test}.limit), direction=LT
        }}""")
        start = self.pack([self.constant(0), *map(self.pick, shapes)], state)
        callees = f"condition={test}, body={self.callee(shapes, counts=True)}"
        self.unpack(self.emit(_tuple(state), f"while({start}), {callees}"), state)
