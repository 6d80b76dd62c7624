"""Choosing the token and the waits of one step, given what is outstanding before it."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field
from functools import partial

from hlo_opt.analysis.swsb import MEMORY, NETWORK, first_common
from hlo_opt.passes.scoreboard.encoding import (
    NO_TOKEN,
    Distance,
    Line,
    merged,
    syncs_for,
    with_distances,
)
from hlo_opt.passes.scoreboard.outstanding import EXPOSED, UNREAD, Outstanding, depends
from hlo_opt.passes.scoreboard.program import Step
from hlo_opt.passes.scoreboard.workaround import History, Remedy, Rule, Workaround


@dataclass(slots=True)
class Waits:
    """What stands before a step, and what the step itself carries."""

    before: list[Line] = field(default_factory=list)
    own: Line = Line()  # noqa: RUF009 - a Line is immutable
    token: int = NO_TOKEN
    """The one that the step sets."""
    after: Line | None = None
    rules: tuple[Rule, ...] = ()
    """The rules of the workaround that it took."""


@dataclass(slots=True)
class _Needs:
    src: set[int]
    dst: set[int]
    overwritten: list[Step]
    """The holders of tokens whose sources the step overwrites."""
    moves: list[Line] = field(default_factory=list)
    rules: tuple[Rule, ...] = ()


class Planner:
    """The policies `original` and `tuned`. They differ where `self.tuned` is asked."""

    def __init__(self, tokens: int, workaround: bool, tuned: bool) -> None:
        self.tuned = tuned
        self.workaround = Workaround(workaround, tuned)
        self._last_holder = dict.fromkeys(reversed(range(tokens)), -1)
        """The index of the last step that was given each token, highest token first."""

    def plan(self, step: Step, state: Outstanding, history: History) -> Waits:
        """The waits of `step`. `state` moves on to just after it."""
        needs = self._token_needs(step, state)
        unit = step.unit
        if self.tuned and needs.overwritten:
            self._prefer_dst_of_the_finished(step, needs, state, history)
        if unit and not unit.depth:
            if step.token == NO_TOKEN:
                step.token = self._choose_token(needs.dst, state)
                self._last_holder[step.token] = step.index
            needs.dst.add(step.token)
        if self.tuned and needs.dst:
            _shelter_behind(state.holders(needs.dst), state, history)
        if needs.overwritten:
            self._work_around(step, needs, state, history)
        waits = self._encode(step, needs, state)
        state.execute(step, waits.own)
        return waits

    def _token_needs(self, step: Step, state: Outstanding) -> _Needs:
        needs = _Needs(set(), set(), [])
        for holder, flags in state.flying.items():
            if first_common(holder.writes, step.touches) is not None:
                needs.dst.add(holder.token)
            if (
                flags
                and holder.unit is not step.unit
                and first_common(holder.reads, step.writes) is not None
            ):
                needs.overwritten.append(holder)
                if flags & UNREAD or not self.tuned:
                    needs.src.add(holder.token)
        return needs

    def _prefer_dst_of_the_finished(
        self, step: Step, needs: _Needs, state: Outstanding, history: History
    ) -> None:
        """`.dst` retires more than `.src` and needs no workaround, so take it where it is free.

        Only within a block is the estimate sure enough.
        """
        distances = state.distances(partial(depends, step))
        lines = [*map(Line, distances), Line(src=tuple(needs.src), dst=tuple(needs.dst))]
        start = max(map(state.ready_at, lines))
        for holder in needs.overwritten:
            if holder in history.steps and holder.token in needs.src and holder.done_at <= start:
                needs.dst.add(holder.token)

    def _choose_token(self, awaited: set[int], state: Outstanding) -> int:
        """One that is waited for anyway, or else a free one, or else the first to finish."""
        finish: dict[int, int] = {}
        for holder in state.flying:
            time = holder.done_at if self.tuned else _finish_by_position(holder)
            finish[holder.token] = max(time, finish.get(holder.token, 0))
        if awaited:
            return max(sorted(awaited), key=finish.__getitem__) if self.tuned else min(awaited)
        free = [token for token in self._last_holder if token not in finish]
        if not free:
            return min(self._last_holder, key=finish.__getitem__)
        # A token that was used lately may still be held when a loop comes round.
        return min(free, key=self._last_holder.__getitem__) if self.tuned else free[0]

    def _work_around(self, step: Step, needs: _Needs, state: Outstanding, history: History) -> None:
        """Make the overwrite safe from every exposed send: of each class, the latest suffices."""
        for unit in (MEMORY, NETWORK):
            sends = [s for s in needs.overwritten if s.unit is unit and state.flying[s] & EXPOSED]
            local = [send for send in sends if send in history.place]
            latest = [max(local, key=history.place.__getitem__)] if local else []
            foreign = [] if latest and self.tuned else [s for s in sends if s not in history.place]
            for send in foreign + latest:
                if remedy := self.workaround.remedy(send, step, history, needs.dst):
                    self._apply(remedy, send, step, needs, state)
            for send in sends:
                state.flying[send] &= ~EXPOSED
            if self.tuned:
                _shelter_behind(latest, state, history)

    def _apply(
        self, remedy: Remedy, send: Step, step: Step, needs: _Needs, state: Outstanding
    ) -> None:
        if self.tuned and _is_slower_than_dst(remedy, send, step, state):
            remedy = Remedy(Rule.LAST_RESORT)
        later = remedy.later
        needs.rules += (remedy.rule,)
        if remedy.waits_for_dst:
            needs.dst.add(send.token)
        if later and later in state.flying and (state.flying[later] & UNREAD or not self.tuned):
            needs.src.add(later.token)
        moves = [Line(move=move) for move in remedy.moves]
        if remedy.rule is Rule.DUMMY_MOVES and send.token in needs.src:
            moves[0] = moves[0]._replace(src=(send.token,))
        needs.moves += moves

    def _encode(self, step: Step, needs: _Needs, state: Outstanding) -> Waits:
        """Spread the waits over syncs, moves and the step itself, and issue all before the step."""
        unit, moves = step.unit, needs.moves
        src = needs.src - needs.dst - {token for move in moves for token in move.src}
        dst = needs.dst
        own = Line()
        if unit and not unit.depth:
            own = Line(dst=(step.token,))
        elif src or dst:
            own = self._kept_wait(src, dst, state)
        before = syncs_for(src.difference(own.src), dst.difference(own.dst)) if src or dst else []
        if moves:
            before, distance = self._issue_moves(step, before, moves, state)
            own = own._replace(distance=distance)
        else:
            distances = state.distances(partial(depends, step))
            *before, own = self._place_distances(before, own, distances, state)
            for line in before:
                state.issue(line)
        return Waits(before, own, step.token, rules=needs.rules)

    def _issue_moves(
        self, step: Step, syncs: list[Line], moves: list[Line], state: Outstanding
    ) -> tuple[list[Line], Distance | None]:
        """All that stands before `step`, and the distance that is then left for it to wait at."""
        matters = partial(depends, step)
        pipes = {line.move.pipe for line in moves if line.move} - {step.unit}
        if self.tuned and not pipes:  # Merged into `A@n`, distances would wait for the moves too.
            syncs = with_distances(syncs, _soonest_first(state.distances(matters), state)[:-1])
        for line in syncs + moves:
            state.issue(line)
        distances = [each for each in state.distances(matters) if each.pipe not in pipes]
        return syncs + moves, merged(distances + [Distance(pipe, 1) for pipe in pipes])

    def _kept_wait(self, src: set[int], dst: set[int], state: Outstanding) -> Line:
        """The token wait that stays on an in-order instruction."""
        lines = [Line(dst=(token,)) for token in sorted(dst, reverse=True)]
        lines += [Line(src=(token,)) for token in sorted(src, reverse=True)]
        # With the longest wait on the instruction, the syncs issue while it lasts.
        return max(lines, key=state.ready_at) if self.tuned and len(lines) > 1 else lines[0]

    def _place_distances(
        self, syncs: list[Line], own: Line, distances: list[Distance], state: Outstanding
    ) -> list[Line]:
        """`syncs` and then `own`, with the distances on them."""
        together = [*syncs, Line(merged(distances), own.src, own.dst)]
        if not self.tuned or len(distances) < 2:
            return together
        *others, last = _soonest_first(distances, state)
        apart = [*with_distances(syncs, others), own._replace(distance=last)]
        return min(together, apart, key=state.end_of)


def _soonest_first(distances: list[Distance], state: Outstanding) -> list[Distance]:
    return sorted(distances, key=lambda each: state.ready_at(Line(each)))


def _is_slower_than_dst(remedy: Remedy, send: Step, writer: Step, state: Outstanding) -> bool:
    if not remedy.later and not remedy.moves:
        return False
    reading = Line(src=(send.token, (remedy.later or send).token))
    ready = state.ready_at(reading) + len(remedy.moves)
    if remedy.moves and (pipe := remedy.moves[-1].pipe) is not writer.unit:
        ready += pipe.latency - 1
    return state.ready_at(Line(dst=(send.token,))) <= ready


def _finish_by_position(holder: Step) -> int:
    assert holder.unit
    reading = holder.unit.read_cycles(holder.payload) if holder.unit.is_send else 0
    return holder.index + reading + holder.unit.latency


def _shelter_behind(safe: list[Step], state: Outstanding, history: History) -> None:
    """Sends of a class read in order: once one has finished or been survived, so have the older."""
    for send in safe:
        if send in history.place:
            for older in state.flying:
                if older.unit is send.unit and history.place.get(older, -1) < history.place[send]:
                    state.flying[older] &= ~EXPOSED


def wait_for(steps: Container[Step], state: Outstanding) -> list[Line]:
    """Syncs after which `steps` have finished. `state` moves on to just after them."""
    tokens = {step.token for step in state.flying if step in steps}
    lines = with_distances(syncs_for((), tokens), state.distances(steps.__contains__))
    for line in lines:
        state.issue(line)
    return lines


def wait_after(step: Step, token: int) -> Waits:
    """The policy `serial`: every machine instruction is waited for at once."""
    if step.unit is None:
        return Waits()
    if step.unit.depth:
        return Waits(after=Line(Distance(step.unit, 1)))
    return Waits(token=token, after=Line(dst=(token,)))
