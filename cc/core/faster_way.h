// Finds the faster of two ways to do a job that comes again and again, by trying them in turn.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace tso {

// A trial is a few runs of each way. Trials get ever rarer, so the slower way's share of the time
// tends to nothing, but a verdict that a busy moment spoilt does not last.
class FasterWay {
 public:
  // 0 or 1.
  int Next() const { return IsOnTrial() ? (runs_ - trial_start_) % 2 : faster_; }

  // Each run of the way that `Next` gave is followed by this.
  void Record(double seconds) {
    if (IsOnTrial()) seconds_[Next()][(runs_ - trial_start_) / 2] = seconds;
    if (++runs_ < trial_start_ + 2 * kRunsOfEach) return;
    faster_ = Median(seconds_[1]) < Median(seconds_[0]);
    trial_start_ = kSpacing * runs_;
  }

 private:
  static constexpr int kRunsOfEach = 9, kSpacing = 8;
  using Times = std::array<double, kRunsOfEach>;

  static double Median(Times times) {
    std::sort(times.begin(), times.end());
    return times[kRunsOfEach / 2];
  }

  bool IsOnTrial() const { return runs_ >= trial_start_; }

  Times seconds_[2] = {};
  int64_t runs_ = 0, trial_start_ = 0;
  int faster_ = 0;
};

}  // namespace tso
