import pytest

from fastkmcc.backends import KernelOperator, get_operator_class
from fastkmcc.backends.cpu.operator import CpuKernelOperator


def test_cpu_operator_implements_the_interface():
    assert get_operator_class("cpu") is CpuKernelOperator
    assert issubclass(CpuKernelOperator, KernelOperator)


@pytest.mark.parametrize("device", ["gpu", "", None, 0])
def test_unknown_device_is_named_in_the_error(device):
    with pytest.raises(ValueError, match=f"device must be .*got {device!r}"):
        get_operator_class(device)
