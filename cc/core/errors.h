// Errors are thrown on the calling thread and become a status at the edge of the OpKernel.
#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>

namespace tso {

struct InvalidArgument : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Parts>
std::string Message(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
void Check(bool holds, const Parts&... message) {
  if (!holds) throw InvalidArgument(Message(message...));
}

// Grouping works on 32-bit words. Offsets into tensors are always 64-bit.
inline constexpr int64_t kMaxEntries = INT32_MAX;
inline constexpr int64_t kMaxTableRows = UINT32_MAX;

inline void CheckLimit(const char* what, int64_t size, int64_t limit = kMaxEntries) {
  Check(size <= limit, what, " = ", size, " passes the limit of ", limit);
}

}  // namespace tso
