"""Modules that are extreme in one way, each of about `n` instructions."""


def _entry(lines, before=""):
    return before + "\nENTRY main {\nx0 = f32[4] parameter(0)\n" + "\n".join(lines) + "\n}"


def _chain(step, start=""):
    def write(n):
        steps = (step.replace("@", str(i)).replace("^", str(i - 1)) for i in range(1, n + 1))
        return _entry([start, *steps]).replace(";", "\n")

    return lambda n: write(n // (step.count(";") + 1))


def wide_tuple(n):
    names = [f"t{i}" for i in range(n // 3)]
    shape = f"({', '.join(['f32[4]'] * len(names))})"
    lines = ["r = f32[2,2] reshape(x0)"]
    for i, name in enumerate(names):
        lines += [f'c{i} = f32[2,2] custom-call(r), custom_call_target="f{i}"']
        lines += [f"n{i} = f32[2,2] sine(c{i})", f"{name} = f32[4] reshape(n{i})"]
    return _entry([*lines, f"all = {shape} tuple({', '.join(names)})"])


def wide_concatenation(n):
    lines = [f"p = f32[{n}] parameter(1)"]
    lines += [f"s{i} = f32[1] slice(p), slice={{[{i}:{i + 1}]}}" for i in range(n)]
    parts = ", ".join(f"s{i}" for i in range(n))
    return _entry([*lines, f"all = f32[{n}] concatenate({parts}), dimensions={{0}}"])


def wide_constants(n):
    lines = [f"c{i} = s32[1] constant({{{i}}})" for i in range(n)]
    parts = ", ".join(f"c{i}" for i in range(n))
    return _entry([*lines, f"all = s32[{n}] concatenate({parts}), dimensions={{0}}"])


def constant_tuple(n):
    shape, values = ", ".join(["s32[]"] * n), ", ".join(map(str, range(n)))
    lines = [f"g{i} = s32[] get-tuple-element(c), index={i}" for i in range(n)]
    parts = ", ".join(f"g{i}" for i in reversed(range(n)))
    return _entry([f"c = ({shape}) constant(({values}))", *lines, f"all = tuple({parts})"])


def wide_loop(n):
    """Each variable takes the value of the next, and only the first half is needed."""
    n //= 2
    shape = f"({', '.join(['f32[4]'] * n)})"
    reads = "\n".join(f"v{i} = f32[4] get-tuple-element(s), index={i}" for i in range(n))
    updates = ", ".join(f"v{i + (i not in (n // 2, n - 1))}" for i in range(n))
    loop = f"""test {{ s = {shape} parameter(0)\n ROOT go = pred[] constant(true) }}
        body {{ s = {shape} parameter(0)\n{reads}\n ROOT t = {shape} tuple({updates}) }}"""
    lines = [f"x{i} = f32[4] sine(x{i - 1})" for i in range(1, n)]
    lines += [f"t = {shape} tuple({', '.join(f'x{i}' for i in range(n))})"]
    lines += [f"w = {shape} while(t), condition=test, body=body"]
    return _entry([*lines, "r = f32[4] get-tuple-element(w), index=0"], loop)


def _nest(level, depth):
    first = "f0 { p = f32[4] parameter(0)\n ROOT r = f32[4] sine(p) }\n"
    first += 'test { p = f32[4] parameter(0)\n r = pred[] custom-call(p), custom_call_target="t" }'
    body = level.replace(";", "\n")
    levels = [
        f"f{i} {{ p = f32[4] parameter(0)\n {body.replace('^', str(i - 1))} }}"
        for i in range(1, depth + 1)
    ]
    return _entry([f"r = f32[4] call(x0), to_apply=f{depth}"], "\n".join([first, *levels]))


def deep_calls(n):
    return _nest("c = f32[4] call(p), to_apply=f^; ROOT r = f32[4] tanh(c)", n // 3)


def ordered_calls(n):
    call = "c = f32[4] call(p), to_apply=f^, control-predecessors={s}"
    after = "ROOT r = f32[4] add(c, s), control-predecessors={c}"
    return _nest(f"s = f32[4] sine(p); {call}; {after}", n // 4)


def deep_loops(n):
    return _nest("c = f32[4] while(p), condition=test, body=f^; ROOT r = f32[4] tanh(c)", n // 3)


def deep_branches(n):
    level = "k = s32[] constant(0); c = f32[4] conditional(k, p), branch_computations={f^}"
    return _nest(f"{level}; ROOT r = f32[4] tanh(c)", n // 4)


def doubling_calls(depth):
    return _nest("c = f32[4] call(p), to_apply=f^; ROOT r = f32[4] call(c), to_apply=f^", depth)


def doubling_branches(depth):
    level = "conditional(k, @), branch_computations={f^}"
    first, second = level.replace("@", "p"), level.replace("@", "c")
    return _nest(f"k = s32[] constant(0); c = f32[4] {first}; ROOT r = f32[4] {second}", depth)


def many_loops(n):
    """All of them share one body, and carry a constant."""
    state = "(s32[], s32[], f32[4])"
    reads = f"""s = {state} parameter(0); i = s32[] get-tuple-element(s), index=0
        n = s32[] get-tuple-element(s), index=1; v = f32[4] get-tuple-element(s), index=2"""
    loop = f"""test {{ {reads}; ROOT go = pred[] compare(i, n), direction=LT }}
        body {{ {reads}; one = s32[] constant(1); j = s32[] add(i, one); w = f32[4] sine(v)
        ROOT t = {state} tuple(j, n, w) }}"""
    step = f"""t@ = {state} tuple(zero, three, x^); w@ = {state} while(t@), condition=test,
        body=body; x@ = f32[4] get-tuple-element(w@), index=2"""
    chain = _chain(step, "zero = s32[] constant(0); three = s32[] constant(3)")
    return loop.replace(";", "\n") + chain(n // 5)


EXTREMES = {
    "chain": _chain("x@ = f32[4] sine(x^)"),
    "negations": _chain("n@ = f32[4] negate(x^); x@ = f32[4] multiply(n@, x0)"),
    "reshapes": _chain(
        "r@ = f32[2,2] reshape(x^); s@ = f32[2,2] sine(r@); x@ = f32[4] reshape(s@)"
    ),
    "sums": _chain(
        "p@ = f32[4] pad(k, zero), padding=1_2; x@ = f32[4] add(x^, p@)",
        "k = f32[1] parameter(1); zero = f32[] constant(0)",
    ),
    "rolls": _chain(
        "a@ = f32[1] slice(x^), slice={[0:1]}; b@ = f32[3] slice(x^), slice={[1:4]};"
        "x@ = f32[4] concatenate(b@, a@), dimensions={0}"
    ),
    "constants": _chain("c@ = s32[2] add(c^, c^)", "c0 = s32[2] constant({1, 3})"),
    "wide tuple": wide_tuple,
    "wide concatenation": wide_concatenation,
    "wide constants": wide_constants,
    "constant tuple": constant_tuple,
    "wide loop": wide_loop,
    "many loops": many_loops,
    "deep calls": deep_calls,
    "ordered calls": ordered_calls,
    "deep loops": deep_loops,
    "deep branches": deep_branches,
}
