"""Kernel recursive maximum correntropy: a mixture of correntropy-weighted Kalman filters on kernel features."""
