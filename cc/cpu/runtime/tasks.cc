// Sharing work among threads.
#include <utility>

#include "cc/cpu/device.h"

namespace tso::cpu {

int64_t Device::TasksFor(double cycles) const {
  constexpr double kCyclesToWakeAThread = 50'000;
  constexpr int kTasksPerWorker = 8;  // Evens out work whose cost was misjudged.
  if (workers() == 1) return 1;
  return std::clamp<double>(cycles / kCyclesToWakeAThread, 1, kTasksPerWorker * workers());
}

void Device::RunTasks(int64_t tasks, const std::function<void(int, int64_t)>& run) {
  if (tasks == 0) return;
  std::atomic<int64_t> next = 0;
  threads_->Run(std::min<int64_t>(tasks, workers()), [&](int worker) {
    for (int64_t task = next++; task < tasks; task = next++) run(worker, task);
  });
}

void Device::ForEachRange(int64_t size, double cost,
                          const std::function<void(int, int64_t, int64_t)>& run) {
  const int64_t parts = std::min(size, TasksFor(size * cost));
  RunTasks(parts, [&](int worker, int64_t part) {
    run(worker, PartBegin(size, parts, part), PartBegin(size, parts, part + 1));
  });
}

void Device::ForEachRangeInRuns(const Runs& runs, double cost,
                                const std::function<void(int64_t, int64_t, int64_t)>& work) {
  ForEachRange(runs.max_entries, cost, [&](int, int64_t begin, int64_t end) {
    for (int64_t run = runs.Find(begin); begin < end; ++run) {
      const int64_t first = runs.starts[run], stop = Min<int64_t>(end, runs.starts[run + 1]);
      work(run, std::exchange(begin, stop) - first, stop - first);
    }
  });
}

}  // namespace tso::cpu
