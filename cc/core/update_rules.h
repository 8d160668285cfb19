// What each optimizer does to one element, for both devices. A rule takes the gradient, the weight
// and the element's kSlots values of state, all in the type that sums are kept in. Its options are
// template arguments, since GCC does not vectorise a loop that tests a bool.
#pragma once

#include <cmath>
#include <type_traits>

#include "cc/core/platform.h"

namespace tso {

enum class UpdateRule { kSgd, kAdagrad, kRowwiseAdagrad, kAdam, kAmsgrad, kFtrl, kWarmFtrl };

// A rule reads `lr` and its own few.
struct RuleSettings {
  double lr;
  double epsilon;
  double beta_1, beta_2;
  double l1, l2, lr_power, l2_shrinkage;
};

template <int kCount>
struct ElementwiseRule {
  static constexpr int kSlots = kCount;
  static constexpr bool kHasRowState = false;
};

template <class A>
struct SgdRule : ElementwiseRule<0> {
  A lr;

  TSO_HOST_DEVICE void operator()(A grad, A& var, A*) const { var -= lr * grad; }
};

template <class A>
struct AdagradRule : ElementwiseRule<1> {
  A lr, epsilon;

  TSO_HOST_DEVICE void operator()(A grad, A& var, A* sum) const {
    *sum += grad * grad;
    var -= lr * grad / std::sqrt(*sum + epsilon);
  }
};

// Its state is one float for each row, which picks the rate of a plain step.
template <class A>
struct RowwiseAdagradRule {
  static constexpr int kSlots = 0;
  static constexpr bool kHasRowState = true;

  A lr, epsilon;

  TSO_HOST_DEVICE SgdRule<A> ForRow(A mean_square, float& sum) const {
    sum += mean_square;
    const A denominator = std::sqrt(A(sum)) + epsilon;
    return {{}, denominator == 0 ? 0 : lr / denominator};
  }
};

// `lr` has the bias correction in it already.
template <class A, bool kAmsgrad>
struct AdamRule : ElementwiseRule<2 + kAmsgrad> {
  A lr, epsilon, one_minus_beta_1, one_minus_beta_2;

  TSO_HOST_DEVICE void operator()(A grad, A& var, A* moments) const {
    moments[0] += (grad - moments[0]) * one_minus_beta_1;
    moments[1] += (grad * grad - moments[1]) * one_minus_beta_2;
    if constexpr (kAmsgrad) moments[2] = Max(moments[1], moments[2]);
    var -= moments[0] * lr / (std::sqrt(moments[1 + kAmsgrad]) + epsilon);
  }
};

// FTRL-Proximal (McMahan et al., KDD 2013). kWarm first makes `linear` explain the present weight.
template <class A, bool kSquareRoot, bool kWarm>
struct FtrlRule : ElementwiseRule<2> {
  A lr, l1, twice_l2, power, twice_shrinkage;

  TSO_HOST_DEVICE A Raise(A x) const { return kSquareRoot ? std::sqrt(x) : std::pow(x, power); }

  TSO_HOST_DEVICE void operator()(A grad, A& var, A* state) const {
    A &accum = state[0], &linear = state[1];
    const A before = Raise(accum);
    if constexpr (kWarm) {
      const A explaining = -var * (before / lr + twice_l2) - std::copysign(l1, var);
      linear = var == 0 ? Min(Max(linear, -l1), l1) : explaining;
    }
    accum += grad * grad;
    const A after = Raise(accum);
    linear += grad + twice_shrinkage * var - (after - before) / lr * var;
    const A denominator = after / lr + twice_l2;
    // Stated so that NaN reaches `var`: a weight that diverged must not pass for a pruned one.
    const bool pruned = (std::fabs(linear) <= l1) | (denominator == 0);
    var = pruned ? 0 : (std::copysign(l1, linear) - linear) / denominator;
  }
};

template <class A, class Visitor>
void VisitRule(UpdateRule rule, const RuleSettings& s, Visitor visit) {
  const A lr = s.lr, epsilon = s.epsilon;
  const auto adam = [&](auto amsgrad) {
    visit(AdamRule<A, decltype(amsgrad)::value>{{}, lr, epsilon, A(1 - s.beta_1), A(1 - s.beta_2)});
  };
  const auto ftrl = [&](auto warm) {
    constexpr bool kWarm = decltype(warm)::value;
    const A l1 = s.l1, l2 = 2 * s.l2, power = -s.lr_power, shrinkage = 2 * s.l2_shrinkage;
    if (power == A(0.5)) return visit(FtrlRule<A, true, kWarm>{{}, lr, l1, l2, power, shrinkage});
    visit(FtrlRule<A, false, kWarm>{{}, lr, l1, l2, power, shrinkage});
  };
  switch (rule) {
    case UpdateRule::kSgd:
      return visit(SgdRule<A>{{}, lr});
    case UpdateRule::kAdagrad:
      return visit(AdagradRule<A>{{}, lr, epsilon});
    case UpdateRule::kRowwiseAdagrad:
      return visit(RowwiseAdagradRule<A>{lr, epsilon});
    case UpdateRule::kAdam:
      return adam(std::false_type{});
    case UpdateRule::kAmsgrad:
      return adam(std::true_type{});
    case UpdateRule::kFtrl:
      return ftrl(std::false_type{});
    case UpdateRule::kWarmFtrl:
      return ftrl(std::true_type{});
  }
}

}  // namespace tso
