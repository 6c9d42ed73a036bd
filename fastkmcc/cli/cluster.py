"""Running work on a directory of Parquet files with Dask."""

import logging
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fastkmcc.distributed  # noqa: F401  # First, for its message on how to install Dask.

# isort: split
from dask.distributed import Client, Future, KilledWorker, LocalCluster

from fastkmcc.backends.cpu.threads import get_thread_count
from fastkmcc.io.parquet import Fragment, find_fragments
from fastkmcc.preprocessing.diagnostics import Diagnostics
from fastkmcc.preprocessing.parser import ColumnParser, Rows

_WORKER_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Cluster:
    client: Client
    fragments: list[Fragment]
    parser: ColumnParser

    def map_blocks[Result](self, job: Callable[[Rows, ColumnParser], Result]) -> Iterator[Result]:
        """Yield ``job``'s result for each block in order. The number of pending results is bounded."""
        shared = self.client.submit(_return_argument, job, pure=False)  # One task's result reaches each worker once.
        max_pending = 2 * max(1, sum(self.client.nthreads().values()))
        pending: deque[Future] = deque()
        for index, fragment in enumerate(self.fragments, start=1):
            pending.append(
                self.client.submit(
                    _process_fragment, shared, fragment, self.parser.clone_with_new_diagnostics(), pure=False
                )
            )
            while len(pending) >= max_pending or (pending and index == len(self.fragments)):
                results, diagnostics = pending.popleft().result()
                self.parser.diagnostics.merge(diagnostics)
                yield from results


def _return_argument(job: Any) -> Any:
    return job


def _process_fragment[Result](
    job: Callable[[Rows, ColumnParser], Result], fragment: Fragment, parser: ColumnParser
) -> tuple[list[Result], Diagnostics]:
    parser = parser.clone_with_new_diagnostics()
    return [job(rows, parser) for rows in fragment.read_blocks()], parser.diagnostics


@contextmanager
def open_cluster(args: Namespace, parser: ColumnParser) -> Iterator[Cluster]:
    """Connect to ``--scheduler``, or start ``--workers`` processes of one thread each until the block ends."""
    if not Path(args.data).is_dir():
        raise ValueError("--workers and --scheduler need DATA to be a directory of Parquet files.")
    if args.workers and args.workers > 4 * get_thread_count(None):
        raise ValueError(
            f"--workers is {args.workers}, and the limit is 4 for each of the {get_thread_count(None)} cores."
        )
    fragments = find_fragments(Path(args.data))
    with ExitStack() as stack:
        address = args.scheduler or stack.enter_context(
            LocalCluster(
                n_workers=args.workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address=None,
                silence_logs=logging.CRITICAL,  # A task's error is raised here, and printed as one line.
            )
        )
        client = stack.enter_context(Client(address))
        try:
            client.wait_for_workers(1, _WORKER_TIMEOUT_SECONDS)
        except TimeoutError:
            raise ValueError(
                f"No worker joined the scheduler at {args.scheduler} in {_WORKER_TIMEOUT_SECONDS} s."
            ) from None
        try:
            yield Cluster(client, fragments, parser)
        except KilledWorker:
            raise ValueError(
                "Workers died repeatedly, most likely out of memory. Use fewer workers or smaller row groups."
            ) from None
