"""Whole-process measurements that are too long for the asv suite: a large CSV file, and Dask.

    python asv_bench/scale.py check [--rows 10000000]
    python asv_bench/scale.py predict [--rows 10000000] [--method rff]
    python asv_bench/scale.py dask [--worker-megabytes 700]

Scratch files go to a temporary directory. Peak memory needs Linux or macOS.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.commands import PARTITION_ROWS, compute_signal, make_rows, measure_command, write_csv


def measure_streaming(args: argparse.Namespace, directory: Path) -> None:
    write_csv(directory / "small.csv", args.training_rows)
    write_csv(directory / "large.csv", args.rows)
    measure_command(f"fit small.csv --target y --model model.npz --method {args.method}", directory)
    command = {"predict": "predict", "check": "check --keep-order"}[args.command]
    measure_command(f"{command} model.npz small.csv", directory)
    seconds, megabytes = measure_command(f"{command} model.npz large.csv --out out.csv", directory)
    with (directory / "out.csv").open("rb") as file:
        row_count = sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 24), b"")) - 1
    print(
        f"{command}, --method {args.method} fitted on {args.training_rows:,} rows: {row_count:,} rows "
        f"({(directory / 'large.csv').stat().st_size / 1e6:,.0f} MB of CSV) in {seconds:.1f} s, peak {megabytes:.0f} MB"
    )


def make_partition(index: int, n_features: int) -> Any:
    import numpy as np

    return np.column_stack(make_rows(PARTITION_ROWS, n_features, index))


def get_worker_state(dask_worker: Any) -> tuple[int, float]:
    """Return the bytes that this worker has received from others, and its peak megabytes."""
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log), peak / 1e6


def measure_dask(args: argparse.Namespace, directory: Path) -> None:
    import pickle

    import dask
    import dask.array as da
    import numpy as np
    from dask.distributed import Client, LocalCluster

    from fastkmcc import RFFKMCC, distributed

    shape = (PARTITION_ROWS, args.features + 1)
    n_partitions = int(np.ceil(4 * 2 * args.worker_megabytes * 1e6 / (8 * shape[0] * shape[1])))
    n_partitions = args.partitions or n_partitions
    for index in range(n_partitions):
        np.save(directory / f"{index}.npy", make_partition(index, args.features))
    parts = [dask.delayed(np.load)(directory / f"{index}.npy") for index in range(n_partitions)]
    table = da.concatenate([da.from_delayed(part, shape, float) for part in parts])
    print(
        f"{len(table):,} rows by {args.features} in {n_partitions} partitions: {table.nbytes / 1e9:.2f} GB, "
        f"{table.nbytes / (2 * args.worker_megabytes * 1e6):.1f} times 2 workers' {args.worker_megabytes} MB each"
    )
    estimator, rounds = RFFKMCC(n_components=args.components), 3
    X_test, _ = make_rows(10_000, args.features, n_partitions)

    def compute_error(model: RFFKMCC) -> float:
        return float(np.sqrt(np.mean((model.predict(X_test) - compute_signal(X_test)) ** 2)))

    seconds = {}
    for n_workers in (1, 2):
        settings = {"threads_per_worker": 1, "memory_limit": args.worker_megabytes * 1e6, "dashboard_address": None}
        with LocalCluster(n_workers=n_workers, host="127.0.0.1", **settings) as cluster, Client(cluster) as client:
            warm_up = table[: 4 * PARTITION_ROWS]
            client.run(lambda: estimator.fit(*make_rows(100, 3, 0))._design_matrix(np.zeros((1, 3))).size)
            distributed.fit(estimator, warm_up[:, :-1], warm_up[:, -1], rounds=1)
            pids, before = client.run(os.getpid), client.run(get_worker_state)
            start = time.perf_counter()
            model = distributed.fit(estimator, table[:, :-1], table[:, -1], rounds=rounds)
            seconds[n_workers] = time.perf_counter() - start
            if client.run(os.getpid) != pids:
                sys.exit("A worker ran out of memory and was restarted.")
            after = client.run(get_worker_state)
            moved = sum(after[worker][0] - before[worker][0] for worker in after)
            print(
                f"{n_workers} worker(s): {seconds[n_workers]:.1f} s, error {compute_error(model):.4f}, worker peak "
                f"{max(peak for _, peak in after.values()):.0f} MB, {moved / 1e6:.1f} MB moved between workers "
                f"in the sampling pass and {rounds} rounds"
            )
    sums = 8 * ((args.components + 1) * (args.components + 2) // 2 + 1)
    print(f"two workers against one: {seconds[1] / seconds[2]:.2f} times")
    print(
        f"a round sends the model ({len(pickle.dumps(model)) / 1e3:.0f} kB) to each worker, and at most "
        f"{sums / 1e3:.0f} kB of sums from each partition: {sums * n_partitions / 1e6:.1f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, method in (("predict", "rff"), ("check", "auto")):
        command = commands.add_parser(name, help=f"time and peak memory of {name} on a large CSV file")
        command.add_argument("--rows", type=int, default=10_000_000)
        command.add_argument("--training-rows", type=int, default=1000)
        command.add_argument("--method", default=method)
        command.set_defaults(measure=measure_streaming)
    command = commands.add_parser("dask", help="train on 4 times the workers' memory, with one worker and with two")
    command.add_argument("--worker-megabytes", type=int, default=700)
    command.add_argument("--features", type=int, default=200)
    command.add_argument("--components", type=int, default=128)
    command.add_argument("--partitions", type=int, help="instead of enough for 4 times the memory")
    command.set_defaults(measure=measure_dask)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        args.measure(args, Path(directory))


if __name__ == "__main__":
    main()
