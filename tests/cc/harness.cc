#include "tests/cc/harness.h"

#include <iostream>
#include <vector>

namespace tso::testing {
namespace {

struct Entry {
  std::string name;
  void (*run)();
  bool large;
};

std::vector<Entry>& Entries() {
  static std::vector<Entry> entries;
  return entries;
}

std::string current_context;

int RunAll(bool small, bool large, const std::string& filter) {
  int passed = 0, failed = 0, skipped = 0;
  for (const Entry& entry : Entries()) {
    if (!(entry.large ? large : small) || entry.name.find(filter) == std::string::npos) continue;
    current_context.clear();
    try {
      entry.run();
      ++passed;
    } catch (const Skip& reason) {
      std::cout << "SKIPPED " << entry.name << "\n  " << reason.what() << std::endl;
      ++skipped;
    } catch (const std::exception& error) {
      std::cout << "FAILED " << entry.name << " [" << current_context << "]\n  " << error.what()
                << std::endl;
      ++failed;
    }
  }
  std::cout << passed << " passed, " << failed << " failed, " << skipped << " skipped" << std::endl;
  return failed > 0 || passed + skipped == 0;
}

}  // namespace

TestCase::TestCase(const char* file, const char* name, void (*run)(), bool large) {
  Entries().push_back({Message(file, ": ", name), run, large});
}

void SetContext(std::string context) { current_context = std::move(context); }

}  // namespace tso::testing

int main(int argc, char** argv) {
  const std::string first = argc > 1 ? argv[1] : "";
  const bool small = first != "--only-large", large = !small || first == "--large";
  return tso::testing::RunAll(small, large, argc > 1 + large ? argv[1 + large] : "");
}
