from itertools import pairwise, product

from hypothesis import given
from hypothesis import strategies as st

from hlo_opt import build
from hlo_opt.analysis.reachability import Reachability
from hlo_opt.ir import Computation, Type, post_order


def graph(count, edges):
    nodes = [build.scalar(Type.S32, number) for number in range(count)]
    for first, then in edges:
        nodes[then].run_after([nodes[first]])
    return nodes, Computation("c", nodes)


@given(st.randoms(use_true_random=False))
def test_it_agrees_with_a_plain_search_across_merges_and_new_edges(rng):
    edges = [sorted(rng.sample(range(12), 2)) for _ in range(12)]
    nodes, computation = graph(12, edges)
    paths, nodes = Reachability(computation), list(nodes)
    before = {node: list(node.predecessors) for node in nodes}

    def ancestors(starts):
        return post_order(starts, before.__getitem__)

    for _ in range(10):
        a, b = rng.sample(nodes, 2)
        if rng.random() < 0.5:
            is_fine = b not in ancestors([a])
            assert paths.add_edge(a, b) == is_fine
            before[b] += [a] * is_fine
        else:
            others = [n for n in before[a] + before[b] if n not in (a, b)]
            is_fine = {a, b}.isdisjoint(ancestors(others))
            assert paths.merge(a, b) == is_fine
            if is_fine:
                nodes.remove(b)
                before = {n: [a if p is b else p for p in before[n]] for n in nodes} | {a: others}
        for first, then in product(nodes, nodes):
            assert paths.reaches(first, then) == (first in ancestors([then]))


def test_a_search_gives_up_at_its_budget():
    nodes, computation = graph(5000, pairwise(range(5000)))
    assert Reachability(computation).reaches_indirectly(nodes[0], nodes[-1]) is True
    paths = Reachability(computation, budget=100)
    assert paths.reaches_indirectly(nodes[0], nodes[-1]) is None
    assert paths.reaches(nodes[0], nodes[-1]) is True, "the longest path needs no search"


def test_the_order_survives_many_moves_into_one_gap():
    nodes, computation = graph(100, [(number, 99) for number in range(99)])
    paths = Reachability(computation)
    for late, early in pairwise(nodes[98::-1]):
        assert paths.add_edge(late, early)
    assert paths.order() == [*nodes[98::-1], nodes[99]]
