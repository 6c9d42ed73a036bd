"""Experiments built on the estimators: ``compare``, the demo, and the paper's figures."""
