"""Which control edges chain the collectives."""

import pytest

from tests.passes.tables import module_of
from tests.support import names

OVERLAPPED = """
x = f32[2] parameter(0)
a = f32[2] all-reduce-start(x), replica_groups={}, to_apply=add_f32
b = (f32[2], f32[4]) all-gather-start(x), replica_groups={}, dimensions={0}
a_done = f32[2] all-reduce-done(a)
b_done = f32[4] all-gather-done(b)
c = f32[2] collective-permute(x), source_target_pairs={{0,1},{1,0}}
r = tuple(a_done, b_done, c)
"""


@pytest.mark.parametrize(
    ("header", "order", "edges"),
    [
        ("", "x a a_done b b_done c r", {("a_done", "b"), ("b_done", "c")}),
        (", is_scheduled=true", "x a b a_done b_done c r", {("a", "b"), ("b_done", "c")}),
    ],
)
def test_an_overlap_stays_only_in_a_schedule(optimize, header, order, edges):
    text = module_of(f"@ replica_count=2{header}{OVERLAPPED}")
    entry = optimize("collectives-schedule-linearizer", text).entry
    assert names(entry) == order.split()
    assert {(p.name, x.name) for x in entry.instructions for p in x.control_predecessors} == edges
