"""Small modules, and the best placement of one found by trying them all."""

from dataclasses import replace
from itertools import accumulate
from random import Random

from hlo_opt.analysis.spans import totals
from hlo_opt.passes.fast_memory.plan import bare_stay, estimate, slot_times

_SIDE = 2048
"""A dot over this many elements is compute-bound, and so leaves the bus idle."""


def small_module(seed):
    """The text of a module of twelve buffers, three of them too large, and a tight capacity."""
    random = Random(seed)
    lines, widths = [], {}

    def add(name, width, operation):
        widths[name] = width
        lines.append(f"{name} = f32[{_SIDE},{width}] {operation}")

    lines.append(f"w = f32[{_SIDE},{_SIDE}] parameter(0)")
    for number, width in enumerate(random.sample([256, 512, 1024], 2), 1):
        add(f"p{number}", width, f"parameter({number})")
    unread = list(widths)
    lines += [f"u = f32[{_SIDE},{_SIDE}] parameter(3)", f"k = f32[{_SIDE},{_SIDE}] add(w, u)"]
    for number in range(6):
        x = unread.pop(0) if random.random() < 0.7 else random.choice(list(widths))
        peers = [name for name, width in widths.items() if width == widths[x]]
        dot = f"dot(k, {x}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}"
        operation = random.choice([dot, f"tanh({x})", *[f"add({x}, {random.choice(peers)})"] * 2])
        add(f"v{number}", widths[x], operation)
        unread = [name for name in unread if f"{name})" not in operation] + [f"v{number}"]
    total = sum(map(widths.get, unread))
    lines.append(f"out = f32[{_SIDE},{total}] concatenate({', '.join(unread)}), dimensions={{1}}")
    body = "\n".join(lines)
    capacity = 4 * _SIDE * random.choice([1024, 1280, 1792])
    return f"HloModule small, is_scheduled=true\nENTRY e {{\n{body}\n}}", capacity


def _ways(life):
    """Every choice of the runs of accesses that are served from fast memory."""
    ways = [[]]
    for access in life.accesses:
        at = access.number
        begun = [[*runs, (life, at, at)] for runs in ways]
        held = [
            [*runs[:-1], (*runs[-1][:2], at)] for runs in ways if runs and runs[-1][2] == at - 1
        ]
        ways += [] if access.is_fixed else begun + held
    return [list(map(bare_stay, runs)) for runs in ways]


def _windows(stays, number):
    """An eviction starts at once and may end anywhere; a prefetch ends at its first reader."""
    stay = stays[number]
    life = stay.life
    if stay.eviction:
        return [
            (life.ready, n) for n in range(life.accesses[stay.last + 1].gap, life.ready - 1, -1)
        ]
    is_again = number and stays[number - 1].life is life
    done = stay.fetches[0].done
    return [
        (n, done) for n in range(stays[number - 1].end + 1 if is_again else life.ready, done + 1)
    ]


def best_seconds(problem, known):
    """The least estimate over all stays and all windows of unsliced transfers, or else `known`.

    Only the count of bytes has to fit, so no packing can do better. The module has no shared
    buffers. A choice is cut off only where memory is full, or it cannot beat the best so far.
    """
    timeline, lives = problem.timeline, problem.open_lives()
    ways, best = list(map(_ways, lives)), known
    whole = [bare_stay((life, 0, len(life.accesses) - 1)) for life in lives]

    def fits(stays):
        loads = [part[1:] for stay in stays for part in stay.parts()]
        served = {access for stay in stays for access in stay.accesses}
        loads += [(-a.life.size, a.slot, a.slot) for a in served if a.number and a.twin in served]
        return max(totals(len(timeline), loads)) <= problem.limits.capacity

    def floor(stays, number):
        """As if the undecided arrays were in fast memory for free, and no idle time were lost."""
        durations, idle = slot_times(timeline, stays + whole[number:])
        before, due = [0, *accumulate(idle)], [0] * (len(idle) + 1)
        alone = 0
        for stay in stays:
            if stay.fetches or stay.eviction:
                gap = stay.life.accesses[stay.first or stay.last + 1].gap
                due[gap] += stay.life.seconds
                alone += max(stay.life.seconds - before[gap] + before[stay.life.ready], 0)
        together = max(need - have for need, have in zip(accumulate(due), before, strict=True))
        return sum(durations) + max(alone, together)

    def choose(stays, number):
        if not fits(stays) or floor(stays, number) >= best * (1 - 1e-9):
            return
        if number == len(lives):
            schedule(stays, [n for n, stay in enumerate(stays) if stay.fetches or stay.eviction])
        for way in reversed(ways[number]) if number < len(lives) else ():
            choose(stays + way, number + 1)

    def schedule(stays, untimed):
        nonlocal best
        free = {n: replace(stays[n], fetches=[], eviction=None) for n in untimed}
        least = estimate(timeline, [free.get(n, stay) for n, stay in enumerate(stays)])
        if least >= best * (1 - 1e-9):
            return
        if not untimed:
            best = least
            return
        transfer = stays[untimed[0]].eviction or stays[untimed[0]].fetches[0]
        bare = transfer.start, transfer.done
        for transfer.start, transfer.done in _windows(stays, untimed[0]):
            if fits(stays):
                schedule(stays, untimed[1:])
        transfer.start, transfer.done = bare

    choose([], 0)
    return best
