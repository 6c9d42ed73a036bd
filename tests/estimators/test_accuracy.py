"""The one-pass estimators on real tables, with default settings."""

import numpy as np
import pytest

from fastkmcc import RFFKMCC, ExactKMCC


@pytest.mark.parametrize("form", [ExactKMCC, RFFKMCC])
def test_real_tables(protocol, form):
    errors = protocol.summary(protocol.evaluate({"robust": form, "plain": lambda: form(sigma=np.inf)}))
    assert errors.loc["robust", ["none", "symmetric"]].max() <= 0.6
    assert (errors.loc["robust"] / errors.loc["plain"])[["symmetric", "one_sided"]].max() < 0.7
