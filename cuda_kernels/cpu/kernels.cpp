// CPU entry points of the same kernels, with a plain C interface.
#include "cpu/block.h"
// The platform comes first.
#include "core/breed.h"
#include "core/extension.h"
#include "core/fitting.h"
#include "core/intervals.h"
#include "core/lexicase.h"
#include "core/merge.h"
#include "core/recipe.h"
#include "core/runge_kutta.h"
#include "core/vary.h"
#include "cpu/parser.h"
#include "cpu/proofs.h"
#include "cpu/short_table.h"
#include "cpu/team.h"

#define GPUSR_EXPORT extern "C" __attribute__((visibility("default")))

namespace {

template <class F>
GPUSR_FN void for_each_item(Queue* queue, i64 count, F f) {
  const i64 batch = queue->batch;
  for (i64 first; (first = __atomic_fetch_add(&queue->next, batch, __ATOMIC_ACQ_REL)) < count;) {
    for (i64 item = first; item < lesser(first + batch, count); ++item) f(item);
  }
}

// Tasks run segment by segment, so that a segment stays in cache across programs.
template <class F>
GPUSR_FN void for_each_task(Queue* queue, i64 count, F f) {
  const FlushSubnormals flush;
  Tile stack[STACK_SLOTS];
  const Worker worker = {reinterpret_cast<char*>(stack), 0};
  for_each_item(queue, count, [&](i64 task) { f(u32(task), worker); });
}

GPUSR_OUT_OF_LINE void apply_function(int opcode, const char* tile, char* result) {
  sweep_unary(opcode, {tile, 0}, result, 1);
}

// A thread that comes too late for any task must not touch a worker's memory.
template <auto f, class Args>
GPUSR_FN void for_each_fit(const Args& args, Queue* queue) {
  const i64 index = __atomic_fetch_add(&queue->threads_arrived, 1, __ATOMIC_RELAXED);
  if (index >= args.workers) return;
  const FlushSubnormals flush;
  constexpr int NODES_BYTES = (MAX_SIZE + 2) * (NODE_BYTES + sizeof(Real));
  alignas(64) char state[sizeof(LeastSquares) + NODES_BYTES + MAX_SUMS * sizeof(Real)];
  LeastSquares& problem = *reinterpret_cast<LeastSquares*>(state);
  problem.start(args, index);
  for_each_item(queue, args.count, [&](i64 task) { f(args, task, problem); });
}

}  // namespace

GPUSR_EXPORT void lead(Team* team, Launch* launches, int count) {
  team ? lead_team(*team, launches, count) : run_launches(launches, count);
}

GPUSR_EXPORT void help(Team* team) { help_team(*team); }

// 0 for the baseline, 1 for AVX2, 2 for AVX-512.
GPUSR_EXPORT int widest_simd() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") ? 2 : 1;
#else
  return 0;
#endif
}

GPUSR_EXPORT int tile_rows() { return TILE_ROWS; }

GPUSR_EXPORT void lower(const LowerArgs& args, Queue* queue) {
  const auto fold = [](int opcode, Word bits) {
    const FlushSubnormals flush;
    Tile tile = literal_tile(bits);
    apply_function(opcode, reinterpret_cast<char*>(&tile), reinterpret_cast<char*>(&tile));
    return bit_cast<Word>(first_row(tile));
  };
  for_each_item(queue, args.count, [&](i64 program) { lower_program(args, program, fold); });
}

GPUSR_EXPORT void tabulate(const TabulateArgs& args, Queue* queue) {
  const FlushSubnormals flush;
  for_each_item(queue, args.count, [&](i64 tile) {
    apply_function(int(args.opcode), reinterpret_cast<const char*>(args.table + tile * TILE_ROWS),
                   reinterpret_cast<char*>(args.results + tile * TILE_ROWS));
  });
}

GPUSR_EXPORT void sum_fast(const SumFastArgs& args, Queue* queue) {
  for_each_task(queue, args.count, [&](u32 task, const Worker& worker) {
    reinterpret_cast<Sums*>(args.sums)[task] = sum_fast_task(args, task, worker);
  });
}

GPUSR_EXPORT void sum_careful(const SumCarefulArgs& args, Queue* queue) {
  const u32 pending = *args.pending_count;
  for_each_task(queue, pending * args.segments, [&](u32 task, const Worker& worker) {
    const i64 program = args.pending[task % pending], segment = task / pending;
    reinterpret_cast<Sums*>(args.sums)[segment * args.programs + program] =
        sum_careful_task(args, program, segment, worker);
  });
}

GPUSR_EXPORT void merge_sums(const MergeSumsArgs& args, Queue* queue) {
  for_each_item(queue, merge_count(args), [&](i64 item) {
    const Pass pass = start_merging(args, item);
    write_or_retry(args, pass, merge_segments(args, pass, 0, 1));
  });
}

GPUSR_EXPORT void score_short(const ScoreShortArgs& args, Queue* queue) {
  const FlushSubnormals flush;
  ShortScorer scorer(args);
  for_each_item(queue, args.count, [&](i64 program) { scorer.score(program); });
}

GPUSR_EXPORT void predict(const PredictArgs& args, Queue* queue) {
  for_each_task(queue, args.count,
                [&](u32 task, const Worker& worker) { predict_task(args, task, worker); });
}

GPUSR_EXPORT void recipe(const RecipeArgs& args, Queue* queue) {
  const FlushSubnormals flush;
  for_each_item(queue, args.count, [&](i64 program) { recipe_task(args, program, 0); });
}

GPUSR_EXPORT void integrate(const IntegrateArgs& args, Queue* queue) {
  for_each_item(queue, args.count, [&](i64 task) { RungeKutta(args, task, 0).run(); });
}

GPUSR_EXPORT void enclose(const EncloseArgs& args, Queue* queue) {
  for_each_item(queue, args.count, [&](i64 program) { enclose_program(args, program); });
}

GPUSR_EXPORT void prove(const ProveArgs& args, Queue* queue) {
  for_each_item(queue, args.count,
                [&](i64 claim) { args.holds[claim] = Proof(args, claim).holds(); });
}

GPUSR_EXPORT void generate(const GenerateArgs& args, Queue* queue) {
  for_each_item(queue, args.count, [&](i64 program) { generate_program(args, program); });
}

GPUSR_EXPORT void breed(const BreedArgs& args, Queue* queue) {
  for_each_item(queue, args.count, [&](i64 program) { breed_program(args, program); });
}

GPUSR_EXPORT void find_champions(const FindChampionsArgs& args, Queue* queue) {
  for_each_item(queue, args.count, [&](i64 program) { offer_champion(args, program); });
}

GPUSR_EXPORT void tournament(const TournamentArgs& args, Queue* queue) {
  for_each_item(queue, args.count, [&](i64 choice) { hold_tournament(args, choice); });
}

GPUSR_EXPORT void lexicase(const LexicaseArgs& args, Queue* queue) {
  for_each_item(queue, args.count, [&](i64 worker) { lexicase_task<1>(args, worker, 0); });
}

GPUSR_EXPORT void parse(const ParseArgs& args, Queue* queue) {
  for_each_item(queue, args.count, [&](i64 formula) { Parser(args, formula).write(formula); });
}

GPUSR_EXPORT void fit(const FitArgs& args, Queue* queue) { for_each_fit<fit_program>(args, queue); }

GPUSR_EXPORT void vary(const VaryArgs& args, Queue* queue) {
  for_each_item(queue, args.count, [&](i64 child) { vary_child(args, child); });
}

GPUSR_EXPORT void fill_holes(const FillHolesArgs& args, Queue* queue) {
  for_each_item(queue, args.count, [&](i64 child) { fill_child(args, child); });
}

GPUSR_EXPORT void keep_constants(const KeepConstantsArgs& args, Queue* queue) {
  for_each_item(queue, args.count, [&](i64 child) { keep_child_constants(args, child); });
}

GPUSR_EXPORT void compete(const CompeteArgs& args, Queue* queue) {
  for_each_item(queue, args.count, [&](i64 member) { compete_for_niche(args, member); });
}

GPUSR_EXPORT void admit(const AdmitArgs& args, Queue* queue) {
  for_each_item(queue, args.count, [&](i64 niche) { admit_winner(args, niche); });
}

GPUSR_EXPORT void review(const ReviewArgs& args, Queue* queue) {
  for_each_item(queue, args.count, [&](i64 island) { review_island(args, island); });
}

GPUSR_EXPORT void extend(const ExtendArgs& args, Queue* queue) {
  for_each_fit<extend_child>(args, queue);
}
