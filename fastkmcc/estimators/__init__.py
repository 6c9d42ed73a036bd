"""The public estimators, and the only layer that validates input or knows scikit-learn."""
