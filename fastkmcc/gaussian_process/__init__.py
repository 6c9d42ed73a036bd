"""The robust Gaussian process behind ``KMCCRegressor``, on plain arrays. ``fitting.fit_model`` is the entry point."""
