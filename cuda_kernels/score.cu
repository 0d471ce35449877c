// GPU entry points for scoring.
#include "gpu/worker.h"
// The platform comes first.
#include "core/merge.h"

extern "C" __global__ void lower(const LowerArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_ITEM(program, args.count)
    lower_program(args, program, [](int, Word bits) { return bits; });
}

GPUSR_INTERPRETER_KERNEL void sum_fast(const SumFastArgs args) {
  const WarpTimer timer(args);
  const Worker worker = this_worker(args.stack_slots);
  GPUSR_EACH_TASK(task, args.count) {
    const Sums sums = sum_fast_task(args, task, worker);
    if (lane_index() == 0) reinterpret_cast<Sums*>(args.sums)[task] = sums;
  }
}

// The number of pending programs is read here, so that the host need not wait for it.
GPUSR_INTERPRETER_KERNEL void sum_careful(const SumCarefulArgs args) {
  const WarpTimer timer(args);
  const Worker worker = this_worker(args.stack_slots);
  const u32 pending = *args.pending_count;
  GPUSR_EACH_TASK(task, pending * args.segments) {
    const i64 program = args.pending[task % pending], segment = task / pending;
    const Sums sums = sum_careful_task(args, program, segment, worker);
    const i64 place = segment * args.programs + program;
    if (lane_index() == 0) reinterpret_cast<Sums*>(args.sums)[place] = sums;
  }
}

// A thread for each program, or a warp when there are many segments to merge.
extern "C" __global__ void merge_sums(const MergeSumsArgs args) {
  const WarpTimer timer(args);
  const int team = args.segments > WARP ? WARP : 1;
  const i64 members = merge_count(args) * team;
  GPUSR_EACH_ITEM(member, members) {
    const Pass pass = start_merging(args, team == 1 ? member : member / WARP);
    const int rank = team == 1 ? 0 : lane_index();
    Totals t = merge_segments(args, pass, rank, team);
    if (team == WARP) {
      t = {sum_rows(t.d),     sum_rows(t.dd), sum_rows(t.de),
           sum_rows(t.e),     sum_rows(t.ee), sum_rows(t.summed_squares),
           sum_rows(t.poison)};
      sync_lanes();  // each has read the frame, which a retry replaces
    }
    if (rank == 0) write_or_retry(args, pass, t);
  }
}
