"""Streaming ``predict`` on each text format, relative to Arrow's CSV reader and writer with the same model."""

import gzip
import tempfile
from pathlib import Path

from .commands import make_rows, write_csv
from .common import limit_rows, measure_added_megabytes, measure_best_seconds, unit

FILE_NAMES = ["table.csv", "table.csv.gz", "table.jsonl"]


class StreamingPredict:
    """200,000 rows of 8 features, and an ``RFFKMCC`` of 64 components, so that reading and writing dominate."""

    params = (FILE_NAMES,)
    param_names = ("file",)

    def setup_cache(self):
        import pandas as pd
        import pyarrow as pa
        import pyarrow.csv

        from fastkmcc import RFFKMCC
        from fastkmcc.cli import main

        X, y = make_rows(limit_rows(1000), 8, 0)
        names = [f"x{index}" for index in range(8)]
        model = RFFKMCC(n_components=64).fit(pd.DataFrame(X, columns=names), y)
        with tempfile.TemporaryDirectory() as directory:
            csv_path, model_path, output_path = (Path(directory, name) for name in ("table.csv", "m.npz", "out.csv"))
            model.save(model_path)
            write_csv(csv_path, limit_rows(200_000))
            Path(directory, "table.csv.gz").write_bytes(gzip.compress(csv_path.read_bytes(), 1))
            pd.read_csv(csv_path).to_json(Path(directory, "table.jsonl"), orient="records", lines=True)

            def predict_with_arrow():
                table = pyarrow.csv.read_csv(csv_path, pyarrow.csv.ReadOptions(use_threads=False))
                predictions = pa.array(model.predict(table.select(names).to_pandas()))
                pyarrow.csv.write_csv(table.append_column("prediction", predictions), output_path)

            def measure_file(name):
                def predict_with_command():
                    if main(["predict", str(model_path), str(Path(directory, name)), "--out", str(output_path)]):
                        raise RuntimeError(f"predict failed on {name}")

                seconds, baseline_seconds = measure_best_seconds(predict_with_command, predict_with_arrow)
                return baseline_seconds / seconds, measure_added_megabytes(predict_with_command)

            return {name: measure_file(name) for name in FILE_NAMES}

    @unit("ratio")
    def track_speedup_over_arrow(self, results, name):
        return results[name][0]

    @unit("MB")
    def track_added_memory(self, results, name):
        return results[name][1]
