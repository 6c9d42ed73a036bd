"""The public sensor logs, and the recorded errors of other online regressors on them."""

import pandas as pd


def load_log(shared, name):
    """Return the features and the target of the complete rows."""
    log = pd.read_csv(shared / "data" / "suite" / "logs" / f"{name}.csv.gz")
    rows = log.drop(columns="timestamp").dropna().to_numpy(float)
    return rows[:, :-1], rows[:, -1]


def load_peer_scores(shared):
    """Return the MAE in standard deviations of the target, indexed by log, spike fraction and model."""
    scores = pd.read_csv(shared / "evaluation" / "scores" / "streams.csv")
    peers = scores[~scores["model"].isin(["prototype", "release_0_1"])]
    return peers.set_index(["log", "spike_fraction", "model"])["mae"].sort_index()
