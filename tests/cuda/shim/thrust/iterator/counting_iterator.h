#pragma once

#include <cstdint>

namespace thrust {

template <class T>
struct counting_iterator {
  T first;

  explicit counting_iterator(T start) : first(start) {}
  T operator[](int64_t i) const { return first + i; }
};

}  // namespace thrust
