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


ON_A_FULL_DISK = """if True:
    import resource
    from hlo_opt.__main__ import main
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    main()"""
"""For `python -Bc`: the program, unable to write over 100 bytes. That would cut bytecode short too."""
