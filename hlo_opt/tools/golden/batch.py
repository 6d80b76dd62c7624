"""Checking many files against a folder of golden files, on all cores."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TYPE_CHECKING, NamedTuple

from hlo_opt.errors import HloError, HloWarning
from hlo_opt.files import read_source
from hlo_opt.passes.plugins import load_files
from hlo_opt.pipeline.job import Job
from hlo_opt.tools.golden import Verdict, check_golden

if TYPE_CHECKING:
    from hlo_opt.pipeline.runner import Observer


class Batch(NamedTuple):
    """What to do with each file. All of it must pickle."""

    job: Job
    update: bool = False
    plugins: Sequence[str] = ()
    observers: Callable[[], Sequence[Observer]] = list

    def run(self, pairs: dict[str, str], jobs: int | None = None) -> Iterator[Verdict]:
        """A verdict for each pair, in order."""
        count = min(jobs or os.cpu_count() or 1, len(pairs))
        if count == 1:
            yield from map(self._check, pairs.items())
            return
        pool = self._pool(count)
        try:
            futures = [self._submit(pool, pair) for pair in pairs.items()]
            yield from map(self._outcome, pairs.items(), futures)
        finally:
            pool.shutdown(cancel_futures=True)

    def _pool(self, count: int) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(count, initializer=_start_worker, initargs=(self.plugins,))

    def _submit(self, pool: ProcessPoolExecutor, pair: tuple[str, str]) -> Future[Verdict]:
        try:
            return pool.submit(self._check, pair)
        except BrokenProcessPool as error:  # A worker was killed before all were handed out.
            lost: Future[Verdict] = Future()
            lost.set_exception(error)
            return lost

    def _outcome(self, pair: tuple[str, str], future: Future[Verdict]) -> Verdict:
        """A worker that is killed takes its pool along, so each file left gets a try alone."""
        if isinstance(future.exception(), BrokenProcessPool):
            with self._pool(1) as pool:
                future = pool.submit(self._check, pair)
        if isinstance(future.exception(), BrokenProcessPool):
            golden, path = pair
            return Verdict("failed", path, golden, [f"{path}: error: its process was killed"])
        return future.result()

    def _check(self, pair: tuple[str, str]) -> Verdict:
        golden, path = pair
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", HloWarning)
            try:
                source = read_source(path)
                verdict = check_golden(self.job, source, golden, self.update, self.observers())
            except HloError as error:
                verdict = Verdict("failed", path, golden, [str(error)])
            except Exception as error:  # A plug-in's fault on one file must not hide the others.
                verdict = Verdict("failed", path, golden, [f"{path}: error: {error!r}"])
        return verdict._replace(notes=list(dict.fromkeys(str(each.message) for each in caught)))


def _start_worker(plugins: Sequence[str]) -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=end_with_parent, daemon=True).start()
    load_files(plugins)
