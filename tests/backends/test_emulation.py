"""The emulated device catches the faults that it is there to catch."""

import numpy as np
import pytest

FAULTS = """
extern "C" __global__ void read_second(int* data) { if (!threadIdx.x) data[0] = data[1]; }
extern "C" __global__ void write_first(int* data) { if (!threadIdx.x) data[0] = 7; }
extern "C" __global__ void shuffled(int* data) {
  const int sum = __shfl_xor_sync(~0u, data[0], 1);
  if (!threadIdx.x) data[0] = sum + 1;
}
extern "C" __global__ void synchronised(int* data) {
  const int sum = __shfl_xor_sync(~0u, data[0], 1);
  __syncwarp();
  if (!threadIdx.x) data[0] = sum + 1;
}
extern "C" __global__ void divergent(int* data) { if (threadIdx.x) __syncwarp(); }
"""


@pytest.fixture
def launch(emulator):
    module = emulator.RawModule(code=FAULTS)
    return lambda name, data: module.get_function(name)((1,), (32,), (data,))


def test_a_kernel_may_not_read_unwritten_memory(emulator, launch):
    data = emulator.empty(2, np.int32)
    with pytest.raises(AssertionError, match="read_second read unwritten"):
        launch("read_second", data)
    data[1:] = 5
    launch("read_second", data)
    assert emulator.asnumpy(data).tolist() == [5, 5]


def test_a_copy_may_not_read_unwritten_memory(emulator, launch):
    data = emulator.empty(2, np.int32)
    launch("write_first", data)
    assert emulator.asnumpy(data[:1]).tolist() == [7]
    second = emulator.asarray(np.array([1]))
    for read in (emulator.asnumpy, emulator.copy, lambda array: array[second]):
        with pytest.raises(AssertionError, match="read unwritten"):
            read(data)


def test_a_write_must_wait_for_the_other_lanes_reads(emulator, launch):
    with pytest.raises(AssertionError, match="lanes that race"):
        launch("shuffled", emulator.zeros(1, np.int32))
    data = emulator.zeros(1, np.int32)
    with pytest.raises(AssertionError, match="divergent"):
        launch("divergent", data)
    launch("synchronised", data)
    assert emulator.asnumpy(data).tolist() == [1]
