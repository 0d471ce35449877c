// Watches a kernel's accesses to device and shared memory, through the calls that -fsanitize=thread
// inserts. It finds reads of unwritten memory, and races between lanes, warps, blocks and streams.
// A shuffle or a vote does not order memory accesses.
#include <stddef.h>

#define UNWATCHED __attribute__((no_sanitize("thread", "address", "undefined")))

namespace simt {

// Lanes are ordered by any barrier, warps by a block's, blocks by a launch, and streams by an
// event.
enum Level { LANES_LEVEL, WARPS_LEVEL, BLOCKS_LEVEL, STREAMS_LEVEL, LEVELS };
// A race has the status RACE plus its level.
enum Status { OK, WRONG_ARGUMENT_SIZE, DIVERGENT_COLLECTIVE, UNWRITTEN_READ, RACE };

// Who, of one level, has touched an item since the last thing that ordered them.
struct Use {
  unsigned interval, actor : 30, is_shared : 1, is_written : 1;
};

// An allocation. Each byte has a note of whether it is written, and each item its uses.
struct Region {
  const char* start;
  size_t size, item_bits;
  unsigned char* written;
  Use (*uses)[LEVELS];
};

static const Region* regions;
static int region_count;
static const char *ignored_start, *ignored_end;
static unsigned intervals[LEVELS], actors[LEVELS];
static int fault;
// The running thread's loads and stores, local ones too, since it last met the others.
static size_t steps;

UNWATCHED static void note_access(const void* address, size_t size, bool writes) {
  const char* first = static_cast<const char*>(address);
  ++steps;
  if (first >= ignored_start && first < ignored_end) return;
  for (const Region* region = regions; region < regions + region_count; ++region) {
    const size_t offset = first - region->start, bits = region->item_bits;
    if (offset >= region->size) continue;
    for (size_t byte = offset; byte < offset + size; ++byte) {
      if (!writes && !region->written[byte]) fault = UNWRITTEN_READ;
      if (writes) region->written[byte] = 0xff;
    }
    for (size_t item = offset >> bits; item <= (offset + size - 1) >> bits; ++item) {
      for (int level = 0; level < LEVELS; ++level) {
        Use use = region->uses[item][level];
        if (use.interval != intervals[level]) use = {intervals[level], actors[level], false, false};
        use.is_shared |= use.actor != actors[level];
        use.is_written |= writes;
        if (use.is_shared && use.is_written && !fault) fault = RACE + level;
        region->uses[item][level] = use;
      }
    }
    return;
  }
}

}  // namespace simt

#ifdef WATCH_ACCESSES
#pragma GCC visibility push(hidden)
#define WATCH(name, size, writes) \
  UNWATCHED void __tsan_##name##size(void* address) { simt::note_access(address, size, writes); }
#define WATCH_SIZE(size) WATCH(read, size, false) WATCH(write, size, true)

extern "C" {
WATCH_SIZE(1);
WATCH_SIZE(2);
WATCH_SIZE(4);
WATCH_SIZE(8);
WATCH_SIZE(16);
UNWATCHED void __tsan_read_range(void* start, size_t size) {
  simt::note_access(start, size, false);
}
UNWATCHED void __tsan_write_range(void* start, size_t size) {
  simt::note_access(start, size, true);
}
UNWATCHED void __tsan_init() {}
UNWATCHED void __tsan_func_entry(void*) {}
UNWATCHED void __tsan_func_exit() {}
}
#pragma GCC visibility pop
#endif
