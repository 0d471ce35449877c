// GPU entry points for making programs: a thread for each.
#include "gpu/lanes.h"
// The platform comes first.
#include "core/breed.h"

extern "C" __global__ void generate(const GenerateArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_ITEM(program, args.count) generate_program(args, program);
}

extern "C" __global__ void breed(const BreedArgs args) {
  const WarpTimer timer(args);
  GPUSR_EACH_ITEM(program, args.count) breed_program(args, program);
}
