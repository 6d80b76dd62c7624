"""Short ways to write loops, and to look at what is left of them."""

import re

from hlo_opt.ir import Op


def loop(variables, test, body, before="", after=None, helpers="", header=""):
    """A module with one loop. `variables` is `name: shape = start -> update; ...`.

    Each name stands for its variable in `test` and `body`, and `NAME.out` for its last value in
    `after`. Lines may be separated by `;`.
    """
    rows = re.findall(r"(\w+): (\S+) = (\S+) -> ([\w.]+)", variables)
    names, shapes, starts, updates = zip(*rows, strict=True)
    state = f"({', '.join(shapes)})"

    def reads(source, suffix=""):
        return ";".join(
            f"{name}{suffix} = {shape} get-tuple-element({source}), index={index}"
            for index, (name, shape) in enumerate(zip(names, shapes, strict=True))
        )

    after = after or f"ROOT all = {state} tuple({', '.join(f'{name}.out' for name in names)})"
    return f"""HloModule m{header}
        {helpers}
        test {{ state = {state} parameter(0); {reads("state")}; {test} }}
        body {{ state = {state} parameter(0); {reads("state")}; {body}
                ROOT next = {state} tuple({", ".join(updates)}) }}
        ENTRY main {{ {before}
            init = {state} tuple({", ".join(starts)})
            loop = {state} while(init), condition=test, body=body
            {reads("loop", ".out")}; {after} }}""".replace(";", "\n")


def counted(
    variables="", body="", before="", start=0, limit=3, step=1, sense="LT", kind="s32", **rest
):
    """`loop`, with a counter `i` as the first variable."""
    return loop(
        f"i: {kind}[] = first -> i.next; {variables}",
        f"limit = {kind}[] constant({limit}); ROOT go = pred[] compare(i,limit), direction={sense}",
        f"step = {kind}[] constant({step}); i.next = {kind}[] add(i, step); {body}",
        f"first = {kind}[] constant({start}); {before}",
        **rest,
    )


def having(opcode, where):
    """The instructions of a module or a computation that have an opcode."""
    instructions = where.instructions() if callable(where.instructions) else where.instructions
    return [each for each in instructions if each.opcode is opcode]


def only_loop(module):
    (found,) = having(Op.WHILE, module)
    return found


X = "x = f32[4] parameter(0)"
XY = f"{X}; y = f32[4] parameter(1)"
EFFECT = 'custom_call_target="log", custom_call_has_side_effect=true'
LOG = f"log = () custom-call(i), {EFFECT}"
