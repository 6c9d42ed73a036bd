"""Threads, progress reports and chunking for the phases of a fit."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

_VALUES_PER_CHUNK = 2**19


class Execution(NamedTuple):
    """Where tasks run and progress goes. Tasks draw no random numbers, so results do not depend on the threads."""

    executor: ThreadPoolExecutor | None = None
    thread_count: int = 1
    report_progress: Callable[[float], None] = lambda fraction: None

    def map[Item, Result](self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield results in order, with few tasks pending, which bounds memory and the wait after Ctrl-C."""
        if self.executor is None:
            return map(task, items)
        return self.executor.map(task, items, buffersize=2 * self.thread_count)

    def select_stage(self, start: float, end: float) -> Execution:
        """Return the execution of a phase that covers progress ``start`` to ``end``."""
        return self._replace(report_progress=lambda fraction: self.report_progress(start + fraction * (end - start)))


SERIAL = Execution()


@contextmanager
def start_execution(thread_count: int, report_progress: Callable[[float], None] | None = None) -> Iterator[Execution]:
    executor = ThreadPoolExecutor(thread_count) if thread_count > 1 else None
    try:
        yield Execution(executor, thread_count, report_progress or SERIAL.report_progress)
    finally:
        if executor is not None:
            executor.shutdown(cancel_futures=True)


def split_rows(row_count: int, values_per_row: int) -> list[slice]:
    """Return slices of rows whose temporary arrays have bounded size."""
    size = max(1, _VALUES_PER_CHUNK // max(values_per_row, 1))
    return [slice(start, start + size) for start in range(0, row_count, size)]


class TransientCaches:
    """A dataclass whose cached properties are not pickled: kernel operators hold addresses in this process."""

    def __getstate__(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
