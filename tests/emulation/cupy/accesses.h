// Watches a kernel's accesses to device memory, through the calls that -fsanitize=thread inserts.
// It finds reads of unwritten memory, and lanes of a warp that race with no __syncwarp between
// them. A shuffle or a vote does not order memory accesses.
#include <stddef.h>

#define UNWATCHED __attribute__((no_sanitize("thread", "address", "undefined")))

namespace simt {

enum Status { OK, WRONG_ARGUMENT_SIZE, DIVERGENT_COLLECTIVE, UNWRITTEN_READ, RACE };

// Who has touched a byte in one interval between barriers.
struct Use {
  unsigned interval : 24, lane : 6, is_shared : 1, is_written : 1;
};

// An allocation, with two notes for each byte.
struct Region {
  const char* start;
  size_t size;
  unsigned char* written;
  Use* uses;
};

static const Region* regions;
static int region_count;
static const char *ignored_start, *ignored_end;
static unsigned interval, current_lane;
static Status fault;

UNWATCHED static void note_access(const void* address, size_t size, bool writes) {
  const char* first = static_cast<const char*>(address);
  if (first >= ignored_start && first < ignored_end) return;
  for (const Region* region = regions; region < regions + region_count; ++region) {
    const size_t offset = first - region->start;
    if (offset >= region->size) continue;
    for (size_t byte = offset; byte < offset + size; ++byte) {
      if (!writes && !region->written[byte]) fault = UNWRITTEN_READ;
      if (writes) region->written[byte] = 0xff;
      Use use = region->uses[byte];
      if (use.interval != interval) use = {interval, current_lane, false, false};
      use.is_shared |= use.lane != current_lane;
      use.is_written |= writes;
      if (use.is_shared && use.is_written) fault = RACE;
      region->uses[byte] = use;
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
