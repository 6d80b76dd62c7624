"""Looking at modules in tests."""

from hlo_opt.ir import Op


def expression(instruction):
    """A small tree as text, with parameters by name and scalar constants by value."""
    if instruction.opcode is Op.PARAMETER:
        return instruction.name
    if (
        instruction.opcode is Op.CONSTANT
        and instruction.shape.is_array
        and not instruction.shape.dims
    ):
        return str(instruction.attrs["literal"].values()[0])
    return f"{instruction.opcode}({', '.join(map(expression, instruction.operands))})"


def names(computation):
    return [each.name for each in computation.instructions]


def count(module, opcode):
    """How many instructions have the opcode of this name."""
    return sum(each.opcode.name == opcode for each in module.instructions())


def find(module, name):
    return next(each for each in module.instructions() if each.name == name)
