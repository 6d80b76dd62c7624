"""Reading a dump line by line, with the terminals of the grammar's last section.

Each distinct shape and attribute goes to the parser once. Whatever is unusual or wrong goes to it
whole, so this file accepts nothing that the rules refuse, and words no error of its own.
"""

from __future__ import annotations

from typing import Any

from hlo_opt.errors import HloError
from hlo_opt.ir import NO_METADATA, Instruction, Metadata, Op, Opcode, Shape
from hlo_opt.text.read.assembler import Assembler, Body, own_argument
from hlo_opt.text.read.forms import Form, find_opcode
from hlo_opt.text.read.metadata import PrintedMetadata
from hlo_opt.text.read.parser import SyntaxMistake
from hlo_opt.text.read.syntax import Attribute, parser, read_array

# The form, unpacked for speed: attributes, callees, metadata, and the form if it has more to do.
Tail = tuple[Any, Any, Metadata, Form | None]
Head = tuple[Shape, Opcode, dict[str, Tail], int]


class LineReader:
    """Reads the computations of `text` into an assembler."""

    def __init__(self, text: str, assembler: Assembler) -> None:
        self._text = text
        self._assembler = assembler
        self._parse = parser().parse
        self._pattern = parser().pattern
        self._heads: dict[str, Head] = {}
        self._tails: dict[str, dict[str, Tail]] = {}
        self._attributes: dict[str, Attribute] = {}
        self._callers: dict[tuple[str, str], Tail] = {}
        # The empty alternative makes each match start where the last one ended.
        self._lines = self._pattern("LINE", "|").finditer

    def read(self, position: int) -> None:
        """Read from the heading at `position` to the end of the text."""
        text, assembler = self._text, self._assembler
        heading, closing = self._pattern("HEADING").match, self._pattern("CLOSING").match
        while start := heading(text, position):
            entry, name, result = start.groups()
            assembler.open_body = body = Body(name, position, entry is not None, None)
            position = self._read_lines(body, start.end())
            while not (end := closing(text, position)):
                position = self._read_tokens(body, position)
                if position < 0:
                    break
                position = self._read_lines(body, position)
            root = body.root or (body.instructions and body.instructions[-1])
            if result and not (root and root.shape.plain_text == result):
                body.result = self._parse(result, "shape", start.start(3))
            if not end:
                thread, definitions, base = self._remainder
                assembler.close(body, thread)
                assembler.add_definitions(definitions, base)
                return
            assembler.close(body, end[1])
            position = end.end()
        if position < len(text):
            rest = self._parse(text[position:], "more_computations", position)
            assembler.add_definitions(rest, position)

    def _read_lines(self, body: Body, position: int) -> int:
        """Read instructions for as long as each is a usual line; return where that ends."""
        heads, scope, append = self._heads, body.scope, body.instructions.append
        for line in self._lines(self._text, position):
            root, name, result, first, second, others, rest = line.groups()
            try:
                shape, opcode, tails, arity = heads[result]
                attrs, callees, metadata, form = tails.get(rest) or self._tail(result, rest)
                if first is None:
                    operands = []
                elif second is None:
                    operands = [scope[first]]
                elif others:
                    operands = [
                        scope[first],
                        scope[second],
                        *map(scope.__getitem__, self._names(others)),
                    ]
                else:
                    operands = [scope[first], scope[second]]
            except KeyError:
                if name is None or not (found := self._look_again(body, line.groups())):
                    break
                (shape, opcode, tails, arity), (attrs, callees, metadata, form), operands = found
            except HloError:
                break
            if arity != len(operands) and arity >= 0:
                break
            instruction = Instruction(
                opcode, shape, operands, attrs, callees, name, metadata, line.start()
            )
            if form:
                try:
                    self._assembler.complete(body, instruction, form)
                except HloError:
                    break
            scope[name] = instruction
            append(instruction)
            if root:
                body.set_root(instruction)
        return line.start()

    def _names(self, others: str) -> list[str]:
        return self._pattern("OPERAND_NAME").findall(others)

    def _look_again(
        self, body: Body, groups: tuple[Any, ...]
    ) -> tuple[Head, Tail, list[Instruction]] | None:
        """The parts of a line with a new shape and opcode, or with operands like `%t#0`."""
        _, _, result, first, second, others, rest = groups
        try:
            head = self._heads.get(result) or self._head(result)
            tail = head[2].get(rest) or self._tail(result, rest)
            names = [first, second, *self._names(others)] if second else [first] * bool(first)
            return head, tail, list(map(body.find, names))
        except HloError:
            return None

    def _head(self, result: str) -> Head:
        text, _, name = result.rpartition(" ")
        shape = read_array(text) if text[-1] in "]}" else self._parse(text, "shape")
        opcode = find_opcode(name)[0]
        # What a literal means depends on its shape.
        tails = self._tails.setdefault(result if opcode is Op.CONSTANT else name, {})
        self._heads[result] = head = shape, opcode, tails, opcode.arity
        return head

    def _tail(self, result: str, rest: str) -> Tail:
        """Read what follows the operands. Most differ from an earlier one in metadata alone."""
        tails = self._heads[result][2]
        at = rest.find(", metadata={")
        printed = at > 0 and self._pattern("PRINTED_METADATA").match(rest, at)
        if printed:
            before, after = rest[:at], rest[printed.end() :]
            bare = f"{before}\n{after}" if after else before
            attrs, callees, metadata, form = tails.get(bare) or self._bare_tail(result, bare)
            if metadata is not NO_METADATA:
                raise HloError("metadata twice")
            tail = tails[rest] = attrs, callees, PrintedMetadata(printed[0]), form
            return tail
        return self._bare_tail(result, rest)

    def _bare_tail(self, result: str, rest: str) -> Tail:
        """Read a new tail. Thousands may differ from an earlier one in the callee alone."""
        name = result[result.rfind(" ") + 1 :]
        tails = self._heads[result][2]
        before, _, callee_name = rest.rpartition("=%")
        callee = self._assembler.named.get(callee_name)
        if callee and (like := self._callers.get((name, before))):
            tails[rest] = like[0], (callee,), like[2], like[3]
            return tails[rest]
        form = self._form(result, rest)
        is_plain = not (form.complete or form.after or form.wrapped) and name != "async-start"
        tails[rest] = tail = form.attrs, form.callees, form.metadata, None if is_plain else form
        if callee and form.callees == (callee,) and before.endswith((", to_apply", ", calls")):
            self._callers[name, before] = tail
        return tail

    def _form(self, result: str, rest: str) -> Form:
        shape, opcode, _, _ = self._heads[result]
        first, *pieces = self._pattern("ATTRIBUTE_BREAK").split(rest)
        if first[-1:] != ")" or "..." in first or (first == ")") == (opcode in _WITH_ARGUMENT):
            raise HloError("not a usual line")
        value: dict[str, Any] = {}
        if opcode in _WITH_ARGUMENT:
            argument = self._parse(first[:-1], "literal" if opcode is Op.CONSTANT else "number")
            value = own_argument(opcode, shape, argument, "")
        attributes = [self._attributes.get(piece) or self._attribute(piece) for piece in pieces]
        return self._assembler.forms.read(result[result.rfind(" ") + 1 :], attributes, **value)

    def _attribute(self, text: str) -> Attribute:
        attribute: Attribute = self._parse(text, "attribute")
        if attribute[0].type == "CALLEE_KEY" and isinstance(attribute[1], list):
            raise HloError("an inline computation is one of a kind")
        self._attributes[text] = attribute
        return attribute

    def _read_tokens(self, body: Body, position: int) -> int:
        """Read up to the next usual line by the rules; if that is no whole piece, read all."""
        text = self._text
        if following := self._pattern("NEXT_LINE").search(text, position):
            try:
                statements = self._parse(text[position : following.end()], "instructions", position)
            except SyntaxMistake:
                pass
            else:
                self._assembler.add_statements(body, statements, position)
                return following.end()
        statements, thread, definitions = self._parse(text[position:], "remainder", position)
        self._assembler.add_statements(body, statements, position)
        self._remainder = thread, definitions, position
        return -1


_WITH_ARGUMENT = (Op.PARAMETER, Op.CONSTANT)
