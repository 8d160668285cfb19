// Decides whether a step runs its ops in turn or side by side, by timing both now and then.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace tso {

// Trials get ever rarer, so their share of the time tends to nothing, but a verdict that a busy
// moment spoilt does not last.
class ScheduleTrials {
 public:
  bool NextIsSerial() const { return IsOnTrial() ? RunOfTrial() / kStreak % 2 == 0 : is_serial_; }

  // After each run.
  void Record(double seconds) {
    if (IsOnTrial()) {
      const int64_t place = RunOfTrial() / (2 * kStreak) * kStreak + RunOfTrial() % kStreak;
      (NextIsSerial() ? serial_ : parallel_)[place] = seconds;
    }
    if (++runs_ < trial_start_ + 2 * kRunsOfEach) return;
    // Where noise hides the difference, ops in turn are nearly always the faster.
    const double parallel = Median(parallel_), noise = std::min(parallel / 10, 1e-3);
    is_serial_ = Median(serial_) < parallel + noise;
    trial_start_ = kSpacing * runs_;
  }

 private:
  // The first runs fault memory in, and a run after a change finds threads and caches cold.
  static constexpr int kWarmUp = 24, kStreak = 4, kRunsOfEach = 4 * kStreak, kSpacing = 8;
  using Times = std::array<double, kRunsOfEach>;

  static double Median(Times times) {
    std::sort(times.begin(), times.end());
    return times[kRunsOfEach / 2];
  }

  int64_t RunOfTrial() const { return runs_ - trial_start_; }
  bool IsOnTrial() const { return RunOfTrial() >= 0; }

  Times serial_ = {}, parallel_ = {};
  int64_t runs_ = 0, trial_start_ = kWarmUp;
  bool is_serial_ = false;
};

}  // namespace tso
