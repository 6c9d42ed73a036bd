"""The CPU back end: vector math, the tile loop and threads, compiled by Numba."""
