// Runs a sequence of launches on a team of threads. The caller leads, and helpers join at any time.
// Waking a thread takes as long as a small launch, so helpers wait for the next sequence awake.
#pragma once

#include <sched.h>
#include <time.h>

#include "core/base.h"

// Every thread of a launch calls the same function, and takes batches of items from one counter.
struct Queue {
  i64 next, batch, threads_arrived;
};

struct Launch {
  void (*kernel)(const void*, Queue*);
  const void* args;
  Queue queue;
  i64 threads_inside;
};

struct Team {
  i64 sequences, helpers_inside, count;
  Launch* launches;  // null between sequences
};

template <class T>
inline T atomic_read(const T& shared) {
  return __atomic_load_n(&shared, __ATOMIC_SEQ_CST);
}

inline void atomic_add(i64& shared, i64 change) {
  __atomic_fetch_add(&shared, change, __ATOMIC_SEQ_CST);
}

inline double seconds_now() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return double(now.tv_sec) + 1e-9 * double(now.tv_nsec);
}

// A thread that has waited long sleeps, in case the one that it waits for needs its core.
inline void pause_after(double waiting_since) {
  constexpr double SPIN_SECONDS = 2e-4;
  constexpr timespec NAP = {0, 50000};
  seconds_now() < waiting_since + SPIN_SECONDS ? sched_yield() : nanosleep(&NAP, nullptr);
}

inline void wait_for_none(const i64& threads) {
  if (!atomic_read(threads)) return;
  for (const double since = seconds_now(); atomic_read(threads);) pause_after(since);
}

// A launch is over once its queue is empty and no thread is inside it.
inline void run_launches(Launch* launches, i64 count) {
  for (Launch* launch = launches; launch < launches + count; ++launch) {
    atomic_add(launch->threads_inside, 1);
    launch->kernel(launch->args, &launch->queue);
    atomic_add(launch->threads_inside, -1);
    wait_for_none(launch->threads_inside);
  }
}

inline void lead_team(Team& team, Launch* launches, i64 count) {
  team.count = count;
  __atomic_store_n(&team.launches, launches, __ATOMIC_SEQ_CST);
  atomic_add(team.sequences, 1);
  run_launches(launches, count);
  __atomic_store_n(&team.launches, nullptr, __ATOMIC_SEQ_CST);
  wait_for_none(team.helpers_inside);
}

inline void help_team(Team& team) {
  constexpr double AWAKE_SECONDS = 0.02;
  i64 seen = -1;
  for (double idle_since = seconds_now(); seconds_now() < idle_since + AWAKE_SECONDS;) {
    const i64 sequence = atomic_read(team.sequences);
    if (sequence == seen) {
      pause_after(idle_since);
      continue;
    }
    seen = sequence;
    atomic_add(team.helpers_inside, 1);
    if (Launch* launches = atomic_read(team.launches)) run_launches(launches, team.count);
    atomic_add(team.helpers_inside, -1);
    idle_since = seconds_now();
  }
}
