"""Forks, threads, signals and the compile cache, each in a subprocess."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import fastkmcc
from tests.problems import make_contaminated_data

ROOT = Path(__file__).parents[2]


def run_python(script, *, cwd=ROOT, **environment):
    completed = subprocess.run(
        [sys.executable, "-c", script],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert completed.returncode == 0, completed.stderr
    return completed.stdout.strip()


@pytest.mark.usefixtures("parallel_loops")
@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_forked_children_and_threads_give_the_serial_results(layer):
    script = """
import multiprocessing, numba, numpy as np
from concurrent.futures import ThreadPoolExecutor
from fastkmcc import ExactKMCC, KMCCRegressor, RFFKMCC
from fastkmcc.backends.cpu import threads
from tests.problems import make_contaminated_data

X, y = make_contaminated_data(3000, 33)
CASES = [(ExactKMCC, 3000), (RFFKMCC, 3000), (KMCCRegressor, 200)]

def fit_and_predict(index, n_jobs=2):
    estimator_class, n_rows = CASES[index % 3]
    return estimator_class(n_jobs=n_jobs).fit(X[:n_rows], y[:n_rows]).predict(X)

serial = [fit_and_predict(index, 1) for index in range(3)]
assert not threads._EXECUTED_ADDRESSES
model = ExactKMCC(n_jobs=2).fit(X, y)
assert threads._EXECUTED_ADDRESSES
np.testing.assert_allclose([fit_and_predict(index) for index in range(3)], serial, atol=1e-4)
multiprocessing.set_start_method("fork")  # Starting the threads must not have fixed the start method.
with multiprocessing.Pool(2) as pool:
    np.testing.assert_allclose(pool.map(fit_and_predict, range(3)), serial, atol=1e-4)
threads._EXECUTED_ADDRESSES.clear()
with ThreadPoolExecutor(7) as pool:
    fits, predictions = pool.map(fit_and_predict, range(3)), pool.map(model.predict, [X] * 12)
    np.testing.assert_allclose(list(fits), serial, atol=1e-4)
    np.testing.assert_array_equal(list(predictions), [serial[0]] * 12)
assert threads._EXECUTED_ADDRESSES
print(numba.threading_layer())
"""
    assert run_python(script, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS="2") == layer


@pytest.mark.parametrize("name", ["ExactKMCC", "RFFKMCC"])
def test_model_of_four_rows_resumes_in_a_new_process_without_compiling(name, tmp_path):
    X, y = make_contaminated_data(300)
    model = getattr(fastkmcc, name)().partial_fit(X[:4], y[:4])
    model.save(tmp_path / "model.npz")
    expected = model.partial_fit(X[4:], y[4:]).predict(X[:1])[0]
    script = f"""
import fastkmcc
from fastkmcc.backends.cpu.jit import announce_compilation
from tests.problems import make_contaminated_data
X, y = make_contaminated_data(300)
with announce_compilation(lambda: print("compiling")):
    print(fastkmcc.load({str(tmp_path / "model.npz")!r}).partial_fit(X[4:], y[4:]).predict(X[:1])[0])
"""
    assert float(run_python(script)) == expected


def test_ctrl_c_stops_a_long_fit():
    script = """
import fastkmcc
from tests.problems import make_contaminated_data
X, y = make_contaminated_data(1_500_000)
model = fastkmcc.ExactKMCC()
fastkmcc.ExactKMCC().fit(X[:5000], y[:5000])
try:
    print("started", flush=True)
    model.fit(X, y)
except KeyboardInterrupt:
    print(hasattr(model, "coef_"))
"""
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{script}"
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "started\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(2)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[0] == "False\n"  # The whole fit would take many minutes.
        finally:
            process.kill()


def test_importing_kernels_and_type_aliases_imports_no_compiler():
    script = """
import sys
import fastkmcc.arrays, fastkmcc.backends, fastkmcc.kernels
fastkmcc.kernels.resolve("matern52").slope, fastkmcc.kernels.resolve(lambda x, u: 0.0)
print(sorted({name.split(".")[0] for name in sys.modules} & {"numba", "llvmlite", "numba_cuda_mlir", "cupy", "cuda"}))
"""
    assert run_python(script) == "[]"


@pytest.fixture
def package_copy(tmp_path):
    """A directory that holds a copy of the package."""
    shutil.copytree(Path(fastkmcc.__file__).parent, tmp_path / "fastkmcc", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def test_edit_in_another_package_recompiles_its_callers(package_copy):
    header = "from fastkmcc.backends.cpu.jit import jit\n"
    sources = {
        "lower/nested/constants.py": "FACTOR = 2",
        "lower/callee.py": f"{header}from .nested.constants import FACTOR\n@jit\ndef scale(x): return FACTOR * x",
        "upper/caller.py": f"{header}from fastkmcc.lower import callee\n@jit\ndef call(x): return callee.scale(x)",
    }
    for name, source in sources.items():
        (package_copy / "fastkmcc" / name).parent.mkdir(parents=True, exist_ok=True)
        (package_copy / "fastkmcc" / name).write_text(source)
    script = "from fastkmcc.upper.caller import call; print(call(1), sum(call.stats.cache_hits.values()))"
    assert run_python(script, cwd=package_copy) == "2 0"
    (package_copy / "fastkmcc" / "kernels.py").write_text("# The caller does not import this file.")
    assert run_python(script, cwd=package_copy) == "2 1"
    (package_copy / "fastkmcc" / "lower" / "nested" / "constants.py").write_text("FACTOR = 30")
    assert run_python(script, cwd=package_copy) == "30 0"


def test_no_writable_cache_directory(package_copy):
    # Unlike permissions, a file in place of each cache directory also stops root.
    for directory in [path for path in package_copy.rglob("*") if path.is_dir()]:
        (directory / "__pycache__").touch()
    (package_copy / "home").touch()
    environment = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(package_copy / "home")) | {"NUMBA_CACHE_DIR": ""}
    script = "import fastkmcc; print(fastkmcc.RFFKMCC().fit([[0.0]], [3.0]).predict([[0.0]])[0])"
    assert run_python(script, cwd=package_copy, **environment) == "3.0"
    (package_copy / "t.csv").write_text("x,y\n" + "".join(f"{x},{x % 7}\n" for x in range(40)))
    command = "from fastkmcc.cli import main; print(main('fit t.csv --target y --model m.npz --method rff'.split()))"
    assert run_python(command, cwd=package_copy, **environment).endswith("\n0")
    assert not list(package_copy.rglob("*.nbi"))


def test_without_dask_help_works_and_distributed_names_the_extra():
    code = """
import pydoc, sys
sys.modules["dask"] = None
import fastkmcc
assert "KMCCRegressor" in pydoc.render_doc(fastkmcc)
try:
    fastkmcc.distributed
except ImportError as error:
    print(error)
"""
    assert ".[dask]" in run_python(code)
