#pragma once

#include <cmath>

#include "cc/core/views.h"

namespace tso {

struct FtrlSettings {
  double lr;
  double l1;
  double l2;
  double lr_power;
  double l2_shrinkage;
};

struct FtrlState {
  Matrix var;
  Matrix accum;
  Matrix linear;
};

struct FtrlArgs {
  FtrlState state;
  ConstMatrix grad;
  Indices indices;
  FtrlSettings settings;
};

// One FTRL-Proximal step (McMahan et al., KDD 2013) on one element.
template <class T>
struct FtrlStep {
  T lr, l1, twice_l2, power, twice_shrinkage;

  explicit FtrlStep(const FtrlSettings& s)
      : lr(s.lr),
        l1(s.l1),
        twice_l2(2 * s.l2),
        power(-s.lr_power),
        twice_shrinkage(2 * s.l2_shrinkage) {}

  TSO_HOST_DEVICE bool UsesSquareRoot() const { return power == T(0.5); }

  TSO_HOST_DEVICE T Raise(T x) const {
    return UsesSquareRoot() ? std::sqrt(x) : std::pow(x, power);
  }

  TSO_HOST_DEVICE void operator()(T grad, T& var, T& accum, T& linear) const {
    const T before = Raise(accum);
    accum += grad * grad;
    const T after = Raise(accum);
    linear += grad + twice_shrinkage * var - (after - before) / lr * var;
    const T denominator = after / lr + twice_l2;
    // Stated so that NaN reaches `var`: a weight that diverged must not pass for a pruned one.
    const bool pruned = std::fabs(linear) <= l1 || denominator == 0;
    var = pruned ? 0 : (std::copysign(l1, linear) - linear) / denominator;
  }
};

}  // namespace tso
