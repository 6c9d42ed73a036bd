"""Forecasting one series: a delay line that keeps spikes out, and the models that read it."""
