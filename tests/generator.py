"""A Hypothesis strategy for the text of valid modules that run quickly.

They have tuples, calls, loops, branches, fusions, in-place updates, side effects, control edges,
repeated and unused instructions, shared computations, aliased outputs, and perhaps a schedule.
"""

from hypothesis import strategies as st

VECTOR, MATRIX, INTS, INDEX = "f32[4]", "f32[4,4]", "s32[4]", "s32[]"
ARRAYS = [VECTOR, MATRIX, INTS]
_FLOATS = ["0", "-0", "1", "-1", "2", "0.5", "inf", "nan"]
_INTEGERS = ["0", "1", "-1", "2", "3", "7", "2147483647", "-2147483648"]
_SUM = "sum {\n  a = f32[] parameter(0)\n  b = f32[] parameter(1)\n  ROOT c = f32[] add(a, b)\n}"


def _tuple(shapes):
    return f"({', '.join(shapes)})"


class _Module:
    def __init__(self, draw, effects, edges):
        self.draw, self.effects, self.edges = draw, effects, edges
        self.computations = [_SUM]
        self.callable = []
        self._count = 0

    def pick(self, choices):
        return self.draw(st.sampled_from(choices))

    def one_in(self, odds):
        return self.draw(st.integers(0, odds - 1)) == odds - 1

    def name(self, stem):
        self._count += 1
        return f"{stem}.{self._count}"


class _Body:
    """One computation in the making. `values` has the names of its arrays by shape."""

    def __init__(self, module, parameters, depth, fused=False):
        self.module, self.depth, self.fused = module, depth, fused
        self.pick, self.one_in = module.pick, module.one_in
        self.lines, self.names, self.values = [], [], {}
        self.parameters = [self.add(s, f"parameter({n})") for n, s in enumerate(parameters)]

    def add(self, shape, operation):
        opcode = operation.partition("(")[0]
        name = self.module.name(opcode)
        may_wait = self.module.edges and self.names and not self.fused and opcode != "parameter"
        if may_wait and self.one_in(12):
            operation += f", control-predecessors={{{self.pick(self.names)}}}"
        self.lines.append((name, f"{shape} {operation}"))
        self.names.append(name)
        self.values.setdefault(shape, []).append(name)
        return name

    def get(self, shape):
        """A value of `shape`; recent ones are likelier."""
        if shape not in self.values:
            return self.constant(shape)
        known = self.values[shape]
        return self.pick(known[::-1][:3] if self.one_in(2) else known)

    def constant(self, shape=None):
        shape = shape or self.pick([*ARRAYS, INDEX])
        kind = shape[:3]
        words = _FLOATS if kind == "f32" else _INTEGERS
        if shape.endswith("[4]") and self.one_in(2):
            return self.add(shape, f"constant({{{', '.join(self.pick(words) for _ in range(4))}}})")
        scalar = self.add(f"{kind}[]", f"constant({self.pick(words)})")
        return (
            scalar
            if shape.endswith("[]")
            else self.add(shape, f"broadcast({scalar}), dimensions={{}}")
        )

    def unpack(self, name, shapes):
        return [self.add(s, f"get-tuple-element({name}), index={n}") for n, s in enumerate(shapes)]

    def pack(self, shapes, names=None):
        return self.add(_tuple(shapes), f"tuple({', '.join(names or map(self.get, shapes))})")

    def some_shapes(self):
        return self.module.draw(st.lists(st.sampled_from(ARRAYS), min_size=1, max_size=3))

    def grow(self, most):
        steps = [self.unary, self.binary, self.binary, self.constant, self.choose, self.move]
        steps += [self.update, self.update, self.contract, self.repeat, self.through_tuple]
        if self.depth < 2:
            steps += [self.call, self.loop, self.branch, self.fusion]
        if self.module.effects:
            steps.append(self.effect)
        for _ in range(self.module.draw(st.integers(1, most))):
            steps[self.module.draw(st.integers(0, len(steps) - 1))]()
        return self

    def unary(self):
        shape = self.pick(ARRAYS)
        opcodes = [
            "negate",
            "abs",
            "copy",
            *(["not"] if shape == INTS else ["tanh", "exponential"]),
        ]
        self.add(shape, f"{self.pick(opcodes)}({self.get(shape)})")

    def binary(self):
        shape = self.pick([*ARRAYS, INDEX])
        opcode = self.pick(["add", "multiply", "subtract", "maximum", "divide"])
        self.add(shape, f"{opcode}({self.get(shape)}, {self.get(shape)})")

    def choose(self):
        a, b, direction = self.get(VECTOR), self.get(VECTOR), self.pick(["LT", "EQ", "GE"])
        mask = self.add("pred[4]", f"compare({a}, {b}), direction={direction}")
        shape = self.pick([VECTOR, INTS])
        self.add(shape, f"select({mask}, {self.get(shape)}, {self.get(shape)})")

    def move(self):
        shape, source, operation = self.pick(
            [
                (MATRIX, VECTOR, "broadcast({}), dimensions={{0}}"),
                (MATRIX, MATRIX, "transpose({}), dimensions={{1,0}}"),
                (VECTOR, VECTOR, "reverse({}), dimensions={{0}}"),
                (VECTOR, INTS, "convert({})"),
                (INTS, VECTOR, "convert({})"),
            ]
        )
        self.add(shape, operation.format(self.get(source)))

    def update(self):
        start, target = self.get(INDEX), self.get(MATRIX)
        if self.one_in(2):
            row = self.add("f32[1,4]", f"reshape({self.get(VECTOR)})")
        else:
            source, at = self.pick([target, self.get(MATRIX)]), self.get(INDEX)
            read = f"dynamic-slice({source}, {at}, {at}), dynamic_slice_sizes={{1,4}}"
            row = self.add("f32[1,4]", f"negate({self.add('f32[1,4]', read)})")
        self.add(MATRIX, f"dynamic-update-slice({target}, {row}, {start}, {start})")

    def contract(self):
        matrix = self.get(MATRIX)
        if self.one_in(2):
            zero = self.add("f32[]", "constant(0)")
            self.add(VECTOR, f"reduce({matrix}, {zero}), dimensions={{1}}, to_apply=sum")
        else:
            dims = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
            self.add(MATRIX, f"dot({matrix}, {self.get(MATRIX)}), {dims}")

    def repeat(self):
        shape, _, operation = self.pick(self.lines)[1].partition(" ")
        if shape in ARRAYS and not operation.startswith(("parameter", "fusion")):
            self.add(shape, operation.partition(", control-predecessors")[0])

    def through_tuple(self):
        shapes = self.some_shapes()
        self.unpack(self.pack(shapes), shapes)

    def effect(self):
        value = self.get(VECTOR)
        if self.one_in(2):
            token = self.add("token[]", "after-all()")
            self.add("token[]", f"outfeed({value}, {token}), outfeed_shape={VECTOR}")
        else:
            attributes = 'custom_call_target="log", custom_call_has_side_effect=true'
            self.add("()", f"custom-call({value}), {attributes}")

    def call(self):
        module = self.module
        if not (module.callable and self.one_in(2)):
            shapes, result = self.some_shapes(), self.pick(ARRAYS)
            callee = _Body(module, shapes, self.depth + 1).grow(4)
            module.callable.append((callee.close("callee", callee.get(result)), shapes, result))
            name = module.callable[-1][0]
        else:
            name, shapes, result = self.pick(module.callable)
        self.add(result, f"call({', '.join(map(self.get, shapes))}), to_apply={name}")

    def fusion(self):
        shape = self.pick([VECTOR, MATRIX])
        body = _Body(self.module, [shape, shape], self.depth + 1, fused=True)
        inner = body.add(shape, f"{self.pick(['add', 'multiply'])}({', '.join(body.parameters)})")
        outer = body.add(shape, f"negate({inner})")
        shapes = [shape] * self.pick([1, 2])
        root = outer if len(shapes) == 1 else body.pack(shapes, [inner, outer])
        operation = f"fusion({self.get(shape)}, {self.get(shape)}), kind=kLoop"
        result = shape if len(shapes) == 1 else _tuple(shapes)
        fusion = self.add(result, f"{operation}, calls={body.close('fused', root)}")
        if len(shapes) > 1:
            self.unpack(fusion, shapes)

    def loop(self):
        shapes = [INDEX, *self.some_shapes()]
        test = _Body(self.module, [_tuple(shapes)], 2)
        count = test.unpack(test.parameters[0], shapes[:1])[0]
        limit = test.add(INDEX, f"constant({self.pick([2, 0, 1, 3])})")
        condition = test.close(
            "condition", test.add("pred[]", f"compare({count}, {limit}), direction=LT")
        )
        step = _Body(self.module, [_tuple(shapes)], self.depth + 1)
        count = step.unpack(step.parameters[0], shapes)[0]
        step.grow(5)
        counted = step.add(INDEX, f"add({count}, {step.add(INDEX, 'constant(1)')})")
        body = step.close("body", step.pack(shapes, [counted, *map(step.get, shapes[1:])]))
        start = self.pack(shapes, [self.add(INDEX, "constant(0)"), *map(self.get, shapes[1:])])
        self.unpack(
            self.add(_tuple(shapes), f"while({start}), condition={condition}, body={body}"), shapes
        )

    def branch(self):
        results, operands, names = self.some_shapes(), [], []
        for _ in range(2):
            shapes = self.some_shapes()
            side = _Body(self.module, [_tuple(shapes)], self.depth + 1)
            side.unpack(side.parameters[0], shapes)
            names.append(side.grow(3).close("branch", side.pack(results)))
            operands.append(self.pack(shapes))
        selector, callees = self.get(INDEX), f"branch_computations={{{', '.join(names)}}}"
        if self.one_in(2):
            selector = self.add("pred[]", f"compare({selector}, {self.get(INDEX)}), direction=LT")
            callees = "true_computation={}, false_computation={}".format(*names)
        operation = f"conditional({selector}, {', '.join(operands)}), {callees}"
        self.unpack(self.add(_tuple(results), operation), results)

    def close(self, stem, root, lead=""):
        if not self.fused and self.one_in(5):
            self.unary()  # so that the root is not always last
        name = self.module.name(stem)
        lines = "".join(f"  {'ROOT ' * (n == root)}{n} = {text}\n" for n, text in self.lines)
        self.module.computations.append(f"{lead}{name} {{\n{lines}}}")
        return name


@st.composite
def modules(draw, scheduled=None, effects=True, edges=True, size=14):
    """The text of a module. `scheduled` is drawn unless it is given."""
    module = _Module(draw, effects, edges)
    entry = _Body(module, [VECTOR, MATRIX, INTS, INDEX], 0).grow(size)
    results = [MATRIX, VECTOR, *entry.some_shapes()]
    entry.close("main", entry.pack(results), "ENTRY ")
    header = "HloModule generated"
    if draw(st.booleans()) if scheduled is None else scheduled:
        header += ", is_scheduled=true"
    if module.one_in(4):
        header += ", input_output_alias={ {0}: (1, {}, may-alias) }"
    return "\n\n".join([header, *module.computations]) + "\n"
