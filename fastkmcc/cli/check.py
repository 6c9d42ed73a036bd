"""``fastkmcc check``."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from fastkmcc.arrays import FloatArray
from fastkmcc.cli.console import format_table, print_json, print_message, print_result
from fastkmcc.cli.fit_summary import convert_to_arrow
from fastkmcc.cli.predict import make_output_names, open_model_table, track_progress
from fastkmcc.cli.table_model import TableModel
from fastkmcc.evaluation.staleness import CheckStatistics
from fastkmcc.io.memory import require_memory
from fastkmcc.io.names import find_column
from fastkmcc.io.reader import Table
from fastkmcc.io.writer import write_table

_FEATURE_CHECKS = ("prediction", "lower", "upper", "suspect_column")
_TARGET_CHECKS = ("outlier_probability", "is_outlier", "probable_cause")
_OUTPUT_BLOCK_ROWS = 500_000
_MAX_LISTED_COLUMNS = 5


class _CheckedBlock(NamedTuple):
    output: pa.Table
    severity: FloatArray  # Sort keys of shape (3, row_count), the most significant last.
    progress: float


def run(args: Namespace) -> None:
    model = TableModel.load(args.model)
    if not hasattr(model.estimator, "check_rows"):
        raise ValueError(f"{type(model.estimator).__name__} cannot check rows. Fit again with the default --method.")
    statistics = CheckStatistics(args.interval)
    with open_model_table(model, args) as (table, model):
        blocks = _check_blocks(model, table, _find_target(model, table, args.target), statistics)
        if args.json and args.out == "-":
            for _ in blocks:
                pass
        else:
            write_table(
                args.out,
                track_progress(block.output for block in blocks) if args.keep_order else _sort_worst_first(blocks),
            )
    notes, summary = table.diagnostics.get_messages(), _summarize(statistics, model)
    print_message(*notes)
    if args.json:
        print_json(summary | {"notes": notes})
    else:
        (print_message if args.out == "-" else print_result)(_format_summary(summary))


def _find_target(model: TableModel, table: Table, requested: str | None) -> str | None:
    if requested:
        return find_column(requested, table.names)
    try:
        if model.target:
            return find_column(model.target, table.names)
    except ValueError:
        pass
    reason = f'There is no column "{model.target}"' if model.target else "The model does not name its target"
    table.diagnostics.add(f"{reason}, so only the features are checked (see --target)")
    return None


def _check_blocks(
    model: TableModel, table: Table, target: str | None, statistics: CheckStatistics
) -> Iterator[_CheckedBlock]:
    check_names = [*_FEATURE_CHECKS, *(_TARGET_CHECKS if target else ())]
    output_names = make_output_names(table, [*check_names, table.diagnostics.unit])
    for rows in filter(len, table.blocks):
        encoded = model.encode_rows(rows, table.parser)
        y = model.read_target(rows, table.parser, target) if target else None
        if y is not None:
            table.diagnostics.add_lines(
                f'No value of "{target}", so only the features are checked', rows.lines[np.isnan(y)]
            )
        checks = model.estimator.check_rows(model.make_inputs(encoded), y, coverage=statistics.nominal_coverage)
        if model.source_names:
            checks["suspect_column"] = checks["suspect_column"].map(dict(enumerate(model.source_names)))
        checks = checks.astype({name: object for name in ("suspect_column", "probable_cause") if name in checks})
        statistics.update(checks, y)
        output, columns = rows.cells, [*(checks[name].to_numpy() for name in check_names), rows.lines]
        for name, column in zip(output_names, columns, strict=True):
            output = output.append_column(name, convert_to_arrow(column))
        yield _CheckedBlock(output, _compute_severity(checks, y), rows.progress)
    if statistics.row_count == 0:
        raise ValueError("There are column names, but no rows of data.")


def _compute_severity(checks: pd.DataFrame, y: FloatArray | None) -> FloatArray:
    """Rank rows by outlier probability, then by a suspect feature, then by the residual in interval widths.

    Without a target, the last key is the width itself.
    """
    width, is_suspect = (checks["upper"] - checks["lower"]).to_numpy(), checks["suspect_column"].notna().to_numpy()
    if y is None:
        return np.array([width, is_suspect, np.zeros(len(width))])
    with np.errstate(all="ignore"):
        distance = np.abs(y - checks["prediction"].to_numpy()) / width
    return np.nan_to_num([distance, is_suspect, checks["outlier_probability"].to_numpy(float)])


def _sort_worst_first(blocks: Iterable[_CheckedBlock]) -> Iterator[pa.Table]:
    outputs, severities, byte_count = [], [], 0
    for output, severity, progress in blocks:
        outputs.append(output)
        severities.append(severity)
        byte_count += 2 * output.nbytes + 4 * severity.nbytes
        require_memory(byte_count / progress, "Sorting a table of this size", "Pass --keep-order to stream it.")
    table, order = pa.concat_tables(outputs), np.lexsort(-np.hstack(severities))
    for start in range(0, len(order), _OUTPUT_BLOCK_ROWS):
        yield table.take(order[start : start + _OUTPUT_BLOCK_ROWS])


def _summarize(statistics: CheckStatistics, model: TableModel) -> dict[str, Any]:
    is_stale, reason = statistics.assess_staleness(
        list(compress(model.feature_names, model.schema.encoder.timestamp_mask))
    )
    return {
        "rows": statistics.row_count,
        "rows_with_target": statistics.target_count,
        "n_outliers": statistics.outlier_count,
        **statistics.compute_errors(),
        "nominal_coverage": statistics.nominal_coverage,
        "validation_rmse": getattr(model.estimator, "validation_rmse_", None),
        "suspect_columns": dict(statistics.suspect_columns.most_common()),
        "stale": is_stale,
        "reason": reason,
    }


def _format_summary(summary: dict[str, Any]) -> str:
    lines = [f"Checked {summary['rows']:,} rows."]
    if target_count := summary["rows_with_target"]:
        count = summary["n_outliers"]
        lines[0] += f" Outliers: {count:,} of the {target_count:,} with a target ({count / target_count:.1%})."
        errors = [["", "RMSE", f"in the {summary['nominal_coverage']:.0%} interval"]]
        for title, prefix in (("all rows", ""), ("without outliers", "inlier_")):
            if summary[f"{prefix}rmse"] is not None:
                errors.append([title, summary[f"{prefix}rmse"], f"{summary[f'{prefix}coverage']:.0%}"])
        if summary["validation_rmse"] is not None:
            errors.append(["at fit, all rows", summary["validation_rmse"], ""])
        lines.append(format_table(errors, "  "))
    if suspects := list(summary["suspect_columns"].items())[:_MAX_LISTED_COLUMNS]:
        lines.append(
            "Rows with a suspect feature value: "
            + ", ".join(f'{count:,} in "{name}"' for name, count in suspects)
            + "."
        )
    verdicts = {
        True: "The model is stale: {}. Check the data, then fit again.",
        False: "The model still fits: {}.",
        None: "The model's accuracy was not tested: {}.",
    }
    return "\n".join([*lines, verdicts[summary["stale"]].format(summary["reason"])])
