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
extern __shared__ int shared_memory[];
extern "C" __global__ void handed_on(int* data) {
  const bool waits = data[0];
  if (threadIdx.x == 0) shared_memory[0] = 7;
  if (waits) __syncthreads();
  if (threadIdx.x == 32) data[1] = shared_memory[0];
}
extern "C" __global__ void read_shared(int* data) { if (!threadIdx.x) *data = shared_memory[0]; }
extern "C" __global__ void one_warp_waits(int* data) { if (threadIdx.x < 32) __syncthreads(); }
extern "C" __global__ void vote(int* data) {
  const bool found = __syncthreads_or(threadIdx.x == data[0]);
  if (!threadIdx.x) data[1] = found;
}
extern "C" __global__ void one_task(int* data) {
  if (!threadIdx.x) atomicAdd(data, 1);
  for (int i = 0; i < 1000; i += blockDim.x / 32) data[1 + i * 32 + threadIdx.x] = 1;
  __syncthreads();
  if (!threadIdx.x) atomicAdd(data, 1);
}
"""


@pytest.fixture
def launch(emulator):
    module = emulator.RawModule(code=FAULTS)

    def run(name, data, blocks=1, warps=1):
        module.get_function(name)((blocks,), (32 * warps,), (data,), shared_mem=4)

    return run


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


def test_warps_hand_data_on_only_across_a_barrier(emulator, launch):
    with pytest.raises(AssertionError, match="warps that race"):
        launch("handed_on", emulator.zeros(2, np.int32), warps=2)
    data = emulator.asarray(np.array([1, 0], np.int32))
    launch("handed_on", data, warps=2)
    assert emulator.asnumpy(data).tolist() == [1, 7]
    with pytest.raises(AssertionError, match="read unwritten"):
        launch("read_shared", data)
    with pytest.raises(AssertionError, match="divergent"):
        launch("one_warp_waits", data, warps=2)


@pytest.mark.parametrize(("voter", "found"), [(70, 1), (96, 0)])
def test_a_block_votes(emulator, launch, voter, found):
    data = emulator.asarray(np.array([voter, 5], np.int32))
    launch("vote", data, warps=3)
    assert emulator.asnumpy(data)[1] == found


def test_blocks_may_not_write_to_one_place(emulator, launch):
    with pytest.raises(AssertionError, match="blocks that race"):
        launch("write_first", emulator.zeros(1, np.int32), blocks=2)


@pytest.mark.parametrize("is_ordered", [True, False])
def test_only_an_event_orders_two_streams(emulator, launch, is_ordered):
    cuda, data = emulator.cuda, emulator.zeros(1, np.int32)
    side, parted, joined = cuda.Stream(), cuda.Event(), cuda.Event()
    parted.record()
    side.wait_event(parted)
    with side:
        launch("write_first", data)
    joined.record(side)
    if not is_ordered:
        with pytest.raises(AssertionError, match="did not wait for another stream"):
            emulator.asnumpy(data)
        with pytest.raises(AssertionError, match="races with a launch on another stream"):
            launch("write_first", data)
    cuda.get_current_stream().wait_event(joined)
    launch("write_first", data)
    assert emulator.asnumpy(data).tolist() == [7]


def test_warps_that_share_a_task_shorten_its_serial_steps(emulator, launch, monkeypatch):
    counts, run = [], emulator.RawKernel.run
    monkeypatch.setattr(emulator.RawKernel, "run", lambda *given: counts.append(run(*given)))
    for warps in (1, 10):
        launch("one_task", emulator.zeros(32_001, np.int32), warps=warps)
    assert counts[0] >= 1000 and counts[1] == pytest.approx(counts[0] / 10, rel=0.1)
