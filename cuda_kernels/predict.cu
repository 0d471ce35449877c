// GPU entry points for raw outputs. They are compiled apart, because most searches need neither.
#include "gpu/worker.h"
// The platform comes first.
#include "core/recipe.h"

GPUSR_INTERPRETER_KERNEL void predict(const PredictArgs args) {
  const WarpTimer timer(args);
  const Worker worker = this_worker(args.stack_slots);
  GPUSR_EACH_TASK(task, args.count) predict_task(args, task, worker);
}

extern "C" __global__ void recipe(const RecipeArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_TASK(program, args.count) recipe_task(args, program, lane_index() * sizeof(Packet));
}
