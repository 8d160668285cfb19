// What the optimizers' steps share.
#pragma once

// For `N` variables and their `M` slots. `settings` are the rule's own, in the order of
// cc/kernels/updates.cc. A variable's entry in `streams` is added to the high word of `counter`.
// With `may_grow`, another thread may have added rows to a variable, but not yet to its slots.
#define TSO_RULE                                                                                   \
  Input("lr: double")                                                                              \
      .Input("settings: double")                                                                   \
      .Input("decay: double")                                                                      \
      .Input("key: uint64")                                                                        \
      .Input("counter: uint64")                                                                    \
      .Attr("N: int >= 1")                                                                         \
      .Attr("M: int >= 0")                                                                         \
      .Attr("streams: list(int)")                                                                  \
      .Attr("rule: {'sgd', 'adagrad', 'rowwise_adagrad', 'adam', 'amsgrad', 'ftrl', 'warm_ftrl'}") \
      .Attr("may_grow: bool = false")                                                              \
      .Attr("skip_zero_rows: bool")
