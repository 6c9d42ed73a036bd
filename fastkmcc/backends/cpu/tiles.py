"""The tile loop: kernel values between rows and centres, a few rows at a time.

``rows`` has shape ``(n, d + 1)``: features in bandwidths, then their squared norm. ``panels`` holds the centres in the
same form, feature-major, with shape ``(n_panels, d + 1, PANEL)``; for Fourier features it holds frequencies and then
phases, in turns. A pair's value never depends on which other rows or centres share its tile.
"""

import numpy as np

from fastkmcc.arrays import FloatArray
from fastkmcc.backends.cpu import simd
from fastkmcc.backends.cpu.jit import Record, call_by_address, get_function_address, inline, jit
from fastkmcc.backends.cpu.profiles import apply_profile
from fastkmcc.backends.cpu.simd import Vector, fma, load, store, width
from fastkmcc.backends.cpu.user_kernels import call_user_kernel
from fastkmcc.backends.cpu.vector_math import cos, cos_and_sin, dot
from fastkmcc.backends.formulas import COSINE, MAX_COORDINATE_32, MAX_COORDINATE_64, NEGATIVE_DISTANCE, USER

PANEL = 64  # Centres stored side by side; a multiple of every vector width.
GROUP = 6  # Rows whose running sums fit in the registers together.
_MAX_TILE_WIDTH = 256
ROWS_PER_PASS = 48 * GROUP  # Rows that use a tile of centres while it is in cache.
_MAX_DIRECT_FEATURES = 8  # Above this many features, ‖x‖² + ‖u‖² − 2x·u is faster than direct differences.
# What to sum over the features: squared differences, products, or products on first_row of a phase.
_DIRECT, _PRODUCTS, _ANGLES = np.arange(3)  # Numba would specialise a function for each Python integer literal.


@jit
def scale_rows(X: FloatArray, scaling: FloatArray, rows: FloatArray) -> bool:
    """Write ``(X − scaling[0]) · scaling[1]`` and its squared norms to ``rows``; return whether ``X`` is finite."""
    n_features, finite = X.shape[1], True
    limit = simd.by_precision(rows, MAX_COORDINATE_64, MAX_COORDINATE_32)
    for row in range(len(X)):
        for feature in range(n_features):
            value = X[row, feature]
            finite &= value - value == 0.0
            value = (value - scaling[0, feature]) * scaling[1, feature]
            value = value if value > -limit else -limit
            rows[row, feature] = value if value < limit else limit
        vector_end = n_features - n_features % width(rows)
        squares = simd.zeros(rows)
        for feature in range(0, vector_end, width(rows)):
            squares = fma(load(rows, (row, feature)), load(rows, (row, feature)), squares)
        norm = np.float64(simd.reduce_sum(squares)) if vector_end else 0.0
        for feature in range(vector_end, n_features):
            norm += np.float64(rows[row, feature]) * rows[row, feature]
        rows[row, n_features] = norm
    return finite


@inline
def store_center(rows: FloatArray, row: int, panels: FloatArray, slot: int) -> None:
    """Store ``rows[row]`` as the centre in ``slot``."""
    panel, lane = slot // PANEL, slot % PANEL
    for feature in range(rows.shape[1]):
        panels[panel, feature, lane] = rows[row, feature]


@inline
def _add_feature(sums: Vector, centers: Vector, value: float, terms: int) -> Vector:
    if terms == _DIRECT:
        difference = centers - value
        return fma(difference, difference, sums)
    return fma(centers, value, sums)


@inline
def _compute_row_sums(rows: FloatArray, row: int, panels: FloatArray, column: int, terms: int) -> Vector:
    """Return one row's squared distances, dot products or angles to a vector of centres."""
    panel, lane, n_features = column // PANEL, column % PANEL, rows.shape[1] - 1
    sums = load(panels, (panel, n_features, lane)) if terms == _ANGLES else simd.zeros(rows)
    for feature in range(n_features):
        sums = _add_feature(sums, load(panels, (panel, feature, lane)), rows[row, feature], terms)
    return sums


@inline
def _store_strip_sums(
    rows: FloatArray, panel: FloatArray, lane: int, terms: int, out: FloatArray, out_column: int
) -> None:
    """Store the sums of a full group for a strip of centres, which is loaded once for all its rows."""
    n_features = rows.shape[1] - 1
    start = simd.load_strip(panel, (n_features, lane)) if terms == _ANGLES else simd.strip_zeros(rows)
    sums0 = sums1 = sums2 = sums3 = sums4 = sums5 = start
    for feature in range(n_features):
        centers = simd.load_strip(panel, (feature, lane))
        sums0 = _add_feature(sums0, centers, rows[0, feature], terms)
        sums1 = _add_feature(sums1, centers, rows[1, feature], terms)
        sums2 = _add_feature(sums2, centers, rows[2, feature], terms)
        sums3 = _add_feature(sums3, centers, rows[3, feature], terms)
        sums4 = _add_feature(sums4, centers, rows[4, feature], terms)
        sums5 = _add_feature(sums5, centers, rows[5, feature], terms)
    store(out, (0, out_column), sums0)
    store(out, (1, out_column), sums1)
    store(out, (2, out_column), sums2)
    store(out, (3, out_column), sums3)
    store(out, (4, out_column), sums4)
    store(out, (5, out_column), sums5)


@inline
def _store_group_sums(
    rows: FloatArray, panels: FloatArray, first: int, last: int, terms: int, out: FloatArray, start: int
) -> None:
    """Store ``_compute_row_sums`` of up to ``GROUP`` rows at centres ``first:last`` of one panel, in whole vectors."""
    if len(rows) < GROUP:
        for column in range(first, last, width(rows)):
            for row in range(len(rows)):
                store(out, (row, start + column - first), _compute_row_sums(rows, row, panels, column, terms))
        return
    panel, n_vectors = panels[first // PANEL], len(range(first, last, width(rows)))
    for lane in range(0, n_vectors * width(rows), simd.strip_width(rows)):
        _store_strip_sums(rows, panel, lane, terms, out, start + lane)


@inline
def _convert_products_to_distances(
    rows: FloatArray, panels: FloatArray, column: int, out: FloatArray, out_column: int
) -> None:
    n_features = rows.shape[1] - 1
    center_norms = load(panels, (column // PANEL, n_features, column % PANEL))
    for row in range(len(rows)):
        norms = center_norms + rows[row, n_features]
        distances = fma(load(out, (row, out_column)), -2.0, norms)
        # Points much closer to each other than to the origin suffer cancellation: use direct differences.
        cancellation_limit = norms * simd.by_precision(rows, 2.0**-12, 2.0**-7)
        if simd.lanes_at_least(cancellation_limit, distances):
            distances = simd.where_below(
                cancellation_limit, distances, distances, _compute_row_sums(rows, row, panels, column, _DIRECT)
            )
        store(out, (row, out_column), distances)


@inline
def _convert_angles_to_cosines(n_rows: int, paired: bool, out: FloatArray, out_column: int) -> None:
    """A paired panel's angles also serve the sine panel that follows it."""
    if paired:
        for row in range(n_rows):
            cosines, sines = cos_and_sin(load(out, (row, out_column)))
            store(out, (row, out_column), cosines)
            store(out, (row, out_column + PANEL), sines)
    else:
        for row in range(n_rows):
            store(out, (row, out_column), cos(load(out, (row, out_column))))


@jit
def _fill_group(
    kind: int, kernel: Record, rows: FloatArray, panels: FloatArray, first: int, last: int, out: FloatArray, start: int
) -> None:
    """Write the values of up to ``GROUP`` rows at centres ``first:last`` to ``out[:, start:]``, in whole vectors.

    ``first`` starts a panel.
    """
    if kind == USER:
        for row in range(len(rows)):
            for column in range(first, last):
                value = call_user_kernel(kernel, rows[row], panels[column // PANEL], column % PANEL)
                out[row, start + column - first] = value
        return
    by_distance = kind <= NEGATIVE_DISTANCE
    for left in range(first, last, PANEL):
        right, panel = min(left + PANEL, last), left // PANEL
        if by_distance and rows.shape[1] - 1 <= _MAX_DIRECT_FEATURES:
            _store_group_sums(rows, panels, left, right, _DIRECT, out, start + left - first)
        elif panel >= kernel.paired or panel % 2 == 0:
            _store_group_sums(
                rows, panels, left, right, _ANGLES if kind == COSINE else _PRODUCTS, out, start + left - first
            )
            for column in range(left, right, width(rows)):
                if by_distance:
                    _convert_products_to_distances(rows, panels, column, out, start + column - first)
                elif kind == COSINE:
                    _convert_angles_to_cosines(len(rows), panel < kernel.paired, out, start + column - first)
    for row in range(len(rows)):
        apply_profile(kind, kernel, out, row, start, start + last - first)


def link_tile_loop(kernels: FloatArray, panels: FloatArray) -> None:
    """Compile the tile loop for the panels' precision, and store its address in the kernel record."""
    example = np.empty((0, 0), panels.dtype)
    kernels["tile_loop"] = get_function_address(
        _fill_group, example.itemsize, (0, kernels[0], example, panels, 0, 0, example, 0)
    )


@inline
def fill_group(
    kind: int, kernel: Record, rows: FloatArray, panels: FloatArray, first: int, last: int, out: FloatArray, start: int
) -> None:
    """Call ``_fill_group``. ``rows`` and ``out`` must be C-ordered, in the panels' precision."""
    call_by_address(kernel.tile_loop, (kind, kernel, rows, panels, first, last, out, start))


@inline
def _get_tile_width(kernel: Record, panels: FloatArray) -> int:
    """Return how many centres to take at once: few enough to stay in cache, and whole pairs of panels."""
    if panels.shape[1] <= 64:
        return _MAX_TILE_WIDTH
    return 2 * PANEL if panels.shape[1] <= 256 or kernel.paired else PANEL


@inline
def fill_kernel_values(
    kernel: Record, rows: FloatArray, panels: FloatArray, first: int, last: int, out: FloatArray
) -> None:
    """Write every row's values at centres ``first:last`` to the leading columns of ``out``."""
    for column in range(first, last, _get_tile_width(kernel, panels)):
        end = min(column + _get_tile_width(kernel, panels), last)
        for row in range(0, len(rows), GROUP):
            fill_group(kernel.kind, kernel, rows[row : row + GROUP], panels, column, end, out[row:], column - first)


@jit
def matrix(rows: FloatArray, out: FloatArray, kernels: FloatArray, panels: FloatArray, count: int) -> None:
    """Write the kernel matrix between ``rows`` and the first ``count`` centres to ``out``."""
    mode = simd.flush_subnormals()
    for row in range(0, len(rows), ROWS_PER_PASS):
        fill_kernel_values(kernels[0], rows[row : row + ROWS_PER_PASS], panels, 0, count, out[row:])
    simd.restore_subnormals(mode)


@jit
def evaluate(
    rows: FloatArray, out: FloatArray, kernels: FloatArray, panels: FloatArray, count: int, coef: FloatArray
) -> None:
    """Add ``Σ_j coef[k, j] · K(row, centre j)`` over the first ``count`` centres to ``out[row, k]``."""
    mode, kernel = simd.flush_subnormals(), kernels[0]
    tile = simd.stack_matrix(rows, GROUP, _MAX_TILE_WIDTH)
    if kernel.kind == USER:  # It leaves the end of its last vector unwritten.
        for row in range(GROUP):
            for column in range(0, _MAX_TILE_WIDTH, width(tile)):
                store(tile, (row, column), simd.zeros(tile))
    for first_row in range(0, len(rows), ROWS_PER_PASS):
        for first in range(0, count, _get_tile_width(kernel, panels)):
            last = min(first + _get_tile_width(kernel, panels), count)
            for row in range(first_row, min(first_row + ROWS_PER_PASS, len(rows)), GROUP):
                group = rows[row : row + GROUP]
                fill_group(kernel.kind, kernel, group, panels, first, last, tile, np.intp(0))
                for member in range(len(group)):
                    for output in range(out.shape[1]):
                        out[row + member, output] += dot(tile, member, coef, output, first, last)
    simd.restore_subnormals(mode)
