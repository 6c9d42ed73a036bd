"""Back ends that evaluate kernels, behind the ``KernelOperator`` interface. Importing this package loads none."""

from fastkmcc.backends.interface import KernelOperator
lazy from fastkmcc.backends.cpu.operator import CpuKernelOperator

__all__ = ["KernelOperator", "get_operator_class"]


def get_operator_class(device: str) -> type[KernelOperator]:
    """Return the ``KernelOperator`` implementation that runs on ``device``."""
    if device == "cpu":
        return CpuKernelOperator
    raise ValueError(f'device must be "cpu", got {device!r}.')
