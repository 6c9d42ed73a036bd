import pandas as pd
import pytest


@pytest.fixture(scope="session")
def public_series(shared):
    """The last 6,000 values of each public series, by name."""
    paths = sorted((shared / "data" / "suite" / "series").glob("*.csv.gz"))
    return {path.name.removesuffix(".csv.gz"): pd.read_csv(path)["value"].to_numpy(float)[-6000:] for path in paths}
