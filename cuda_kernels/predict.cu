// GPU entry point for raw outputs. It is compiled apart, because a search never needs it.
#include "gpu/worker.h"

GPUSR_INTERPRETER_KERNEL void predict(const PredictArgs args) {
  const Worker worker = this_worker(args.stack_slots);
  GPUSR_EACH_TASK(task, args.count) predict_task(args, task, worker);
}
