// A test runner small enough to build with nothing but a compiler.
//
//   PROGRAM [--large | --only-large] [PART_OF_A_NAME_OR_FILE]
#pragma once

#include "cc/core/errors.h"

namespace tso::testing {

struct TestCase {
  TestCase(const char* file, const char* name, void (*run)(), bool large);
};

// Ends a test that this machine has no room for.
struct Skip : std::runtime_error {
  using std::runtime_error::runtime_error;
};

#define TSO_TEST_CASE(name, large)                                         \
  void name();                                                             \
  const ::tso::testing::TestCase name##Case(__FILE__, #name, name, large); \
  void name()

#define TEST(name) TSO_TEST_CASE(name, false)

// Takes gigabytes or many seconds, so it runs only with --large.
#define LARGE_TEST(name) TSO_TEST_CASE(name, true)

#define EXPECT(condition, ...)                                                                    \
  ((condition) ? void()                                                                           \
               : throw std::logic_error(::tso::Message(__FILE__, ":", __LINE__, ": ", #condition, \
                                                       " ", ##__VA_ARGS__)))

// Says which case of a test is running, should it fail.
void SetContext(std::string context);

}  // namespace tso::testing
