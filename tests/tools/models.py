"""A model of many like layers, to edit."""

_MATMUL = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def layers(count, edits=None, shared_weights=False, header=""):
    """`edits` has, for some layers, an operation on `{}` that goes between the two halves."""
    lines = ["x0 = f32[8,8] parameter(0)", "c = f32[] constant(0.5)"]
    lines.append("half = f32[8,8] broadcast(c), dimensions={}")
    lines += [f"w{n} = f32[8,8] parameter({n + 1})" for n in range(1 if shared_weights else count)]
    for n in range(count):
        weight, source = "w0" if shared_weights else f"w{n}", f"a{n}"
        steps = [f"d{n} = f32[8,8] dot(x{n}, {weight}), {_MATMUL}", f"a{n} = f32[8,8] tanh(d{n})"]
        if n in (edits or {}):
            steps.append(f"e{n} = f32[8,8] {edits[n].format(source)}")
            source = f"e{n}"
        steps.append(f"m{n} = f32[8,8] multiply({source}, half)")
        steps.append(f"x{n + 1} = f32[8,8] add(x{n}, m{n})")
        place = f', metadata={{op_name="layer{n}" source_file="net.py" source_line={10 + n}}}'
        lines += [step + place for step in steps]
    return f"HloModule net{header}\nENTRY main {{\n" + "\n".join(lines) + "\n}\n"
