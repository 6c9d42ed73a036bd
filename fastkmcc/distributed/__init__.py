"""Training and predicting on Dask arrays and data frames that are larger than one machine."""

try:
    import dask.distributed  # noqa: F401
except ImportError as error:
    raise ImportError('This needs Dask. In a clone of fastkmcc, run: pip install ".[dask]"') from error

from fastkmcc.distributed.prediction import predict
from fastkmcc.distributed.training import fit

__all__ = ["fit", "predict"]
