"""Timing finished waits along whole runs, so that two sets of them can be compared.

The planner decides step by step, and sees all paths to a step at once. Now and then that costs more
than it gains, which only a run shows.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from random import Random

from hlo_opt.ir import Instruction
from hlo_opt.passes.scoreboard.outstanding import Outstanding
from hlo_opt.passes.scoreboard.program import Block, Program, Step
from hlo_opt.passes.scoreboard.waits import Waits

Run = tuple[Block, ...]

_MOST_STEPS = 4000
"""Of all runs together. Over longer ones, the planner's many small gains outweigh its losses."""
_DRAWS = 32
"""How often the branches are drawn. Most draws repeat a run if there are few."""


def sample_runs(program: Program, trips: Mapping[Instruction, int]) -> list[Run]:
    """Different runs of a short program, always the same ones; none of a long program."""
    random, room = Random(0), _MOST_STEPS
    runs: list[Run] = []
    for _ in range(_DRAWS):
        if (run := _draw(program, trips, random)) is None:
            break
        if run not in runs and (room := room - sum(len(block.steps) for block in run)) >= 0:
            runs.append(run)
    return runs


def _draw(program: Program, trips: Mapping[Instruction, int], random: Random) -> Run | None:
    run, room = [program.blocks[0]], _MOST_STEPS
    tests: Counter[Instruction] = Counter()
    while (room := room - len(run[-1].steps)) >= 0:
        successors, loop = run[-1].successors, run[-1].tested_loop
        if not successors:
            return tuple(run)
        if loop:
            body, after = successors
            tests[loop] = (tests[loop] + 1) % (trips[loop] + 1)
            run.append(body if tests[loop] else after)
        else:
            run.append(random.choice(successors))
    return None


def is_ever_slower(waits: dict[Step, Waits], rival: dict[Step, Waits], runs: Iterable[Run]) -> bool:
    return any(cycles(run, waits) > cycles(run, rival) for run in runs)


def cycles(run: Run, plans: dict[Step, Waits]) -> int:
    """When the last instruction of `run` has finished."""
    state = Outstanding()
    for step in chain.from_iterable(block.steps for block in run):
        waits = plans[step]
        step.token = waits.token
        for line in waits.before:
            state.issue(line)
        state.execute(step, waits.own)
    piped = (times[0] for times in state.recent.values())
    return max(state.clock, *piped, *(holder.done_at for holder in state.flying))
