// Errors are thrown on the calling thread and become a status at the edge of the OpKernel.
#pragma once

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

}  // namespace tso
