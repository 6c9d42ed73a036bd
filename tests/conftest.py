import importlib.util
import os
from pathlib import Path

import pytest

from fastkmcc.backends.cpu import parallel, threads

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(autouse=True)
def disable_backoff(monkeypatch):
    """Test workers keep each other's cores busy, and a test of threads must not fall back to one."""
    monkeypatch.setattr(threads.BACKOFF, "record", lambda busy: None)


@pytest.fixture
def parallel_loops(monkeypatch):
    """The thread count of each parallel loop that has run during the test. Skips where only one core is usable."""
    if threads.get_thread_count(None) < 2:
        pytest.skip("needs two usable cores")
    thread_counts = []

    def record_parallel_loop(thread_count, *arguments):
        if has_run := threads.try_parallel(thread_count, *arguments):
            thread_counts.append(thread_count)
        return has_run

    monkeypatch.setattr(parallel, "try_parallel", record_parallel_loop)
    return thread_counts


@pytest.fixture(scope="session")
def shared():
    """The directory of golden files and public data beside the checkout. CI must have it."""
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("../shared (golden files and public data) is absent")
    return SHARED


@pytest.fixture(scope="session")
def protocol(shared):
    """The accuracy protocol's module, read in place."""
    spec = importlib.util.spec_from_file_location("protocol", shared / "peers" / "protocol.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
