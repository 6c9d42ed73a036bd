"""Folds, metrics, interval calibration and feature importance."""
