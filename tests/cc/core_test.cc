#include <cmath>
#include <vector>

#include "cc/core/apply_rows.h"
#include "cc/core/dtype.h"
#include "cc/core/hashing.h"
#include "cc/core/philox.h"
#include "cc/core/reducers.h"
#include "cc/core/runs.h"
#include "cc/core/schedule_trials.h"
#include "tests/cc/harness.h"

namespace tso::testing {
namespace {

// The known-answer vectors of the Random123 library.
TEST(PhiloxGivesThePublishedWords) {
  const auto words = [](Philox philox) {
    const PhiloxBlock block = philox(0);
    return std::vector<uint32_t>(block.words, block.words + 4);
  };
  using Words = std::vector<uint32_t>;
  EXPECT(words({0, 0, 0}) == (Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT(words({~0ul, ~0ul, ~0ul}) == (Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
}

// How many of the next `runs` are serial, if the two schedules take these times.
int SerialRuns(ScheduleTrials& trials, double serial, double parallel, int runs) {
  int count = 0;
  for (int run = 0; run < runs; ++run) {
    const bool is_serial = trials.NextIsSerial(), is_disturbed = run % 7 == 0;
    trials.Record(is_disturbed ? 100 : is_serial ? serial : parallel);
    count += is_serial;
  }
  return count;
}

TEST(TheSlowerScheduleIsTriedEverMoreRarely) {
  ScheduleTrials of_branches, of_a_chain;
  EXPECT(SerialRuns(of_branches, 2, 1, 100'000) == 4 * 16);
  EXPECT(SerialRuns(of_a_chain, 1, 2, 100'000) == 100'000 - 24 - 4 * 16);
}

TEST(ANearTieGoesToOpsInTurnOnlyForAShortStep) {
  ScheduleTrials of_short, of_long;
  EXPECT(SerialRuns(of_short, 2.1e-3, 2e-3, 100) == 100 - 24 - 16);
  EXPECT(SerialRuns(of_long, 2.1, 2, 100) == 16);
}

TEST(AWrongVerdictEndsWithTheNextTrial) {
  ScheduleTrials trials;
  SerialRuns(trials, 1, 2, 56);
  EXPECT(SerialRuns(trials, 2, 1, 500) > 400);
  EXPECT(SerialRuns(trials, 2, 1, 1000) == 0);
}

TEST(PhiloxCountersCarry) {
  const PhiloxBlock counter = Philox{0, ~0ul, 7}.Counter(3);
  EXPECT(counter.words[0] == 2 && counter.words[1] == 0 && counter.words[2] == 8);
}

TEST(HashesNeverChange) {
  const SlotHash linear(HashKind::kLinear, 0, 200), mix(HashKind::kMix, 0, 1'000'003);
  EXPECT(linear(0, 0) == 129 && linear(98, 199) == 26 && linear(INT64_MIN, 0) == 81);
  EXPECT(mix(0, 0) == 629115 && mix(-1, 2) == 434031 && mix(INT64_MIN, 3) == 127115);
}

template <class Half>
void ExpectNearestEvenBetweenAllNeighbours() {
  for (uint16_t bits = 0; bits + 1 < Format<Half>::kInfinity; ++bits) {
    const float low = Widen(Half{bits}), high = Widen(Half{uint16_t(bits + 1)});
    const float middle = low + (high - low) / 2;
    EXPECT(Narrow<Half>(low).bits == bits && Narrow<Half>(-low).bits == (bits | 0x8000), bits);
    EXPECT(Narrow<Half>(std::nextafter(middle, low)).bits == bits, bits);
    EXPECT(Narrow<Half>(middle).bits == bits + bits % 2, bits);
    EXPECT(Narrow<Half>(std::nextafter(middle, high)).bits == bits + 1, bits);
  }
  EXPECT(std::isinf(Widen(Narrow<Half>(3.4e38f))) && std::isnan(Widen(Narrow<Half>(NAN))));
}

TEST(HalvesRoundToNearestEven) {
  EXPECT(Widen(Float16{1}) == 0x1p-24f && Widen(Float16{0x3C00}) == 1 &&
         Widen(Float16{0xFBFF}) == -65504);
  ExpectNearestEvenBetweenAllNeighbours<Float16>();
  ExpectNearestEvenBetweenAllNeighbours<BFloat16>();
}

TEST(ChanceRoundsUpJustBelowTheFraction) {
  EXPECT(Round<int8_t>(-2.25f, ByChance{(1u << 30) - 1}) == -3);
  EXPECT(Round<int8_t>(-2.25, ByChance{1u << 30}) == -2);
  EXPECT(Round<int8_t>(2.0f, ByChance{0}) == 2);
  EXPECT(Round<uint8_t>(-0.5f, ByChance{0}) == 0);
  EXPECT(Round<int32_t>(-3e9f, ByChance{0}) == INT32_MIN);
  EXPECT(Widen(Round<Float16>(1e30, ByChance{0})) == 65504);
}

TEST(ExtremesKeepNanAndTheFirstOfEquals) {
  EXPECT(MaxReducer::Beats(NAN, INFINITY) && MinReducer::Beats(NAN, -INFINITY));
  EXPECT(!MaxReducer::Beats(INFINITY, NAN) && !MaxReducer::Beats(NAN, NAN) &&
         !MaxReducer::Beats(1, 1));
}

TEST(FtrlTakesTheWorkedStep) {
  double var = 1, state[kMaxSlots] = {1, 1};
  FtrlRule<double, true, false>{{}, 0.001}(1, var, state);
  EXPECT(std::abs(var - 0.291479) < 1e-6 && state[0] == 2, var);
}

TEST(ChunksAreTheWholePiecesOfLongRuns) {
  const uint32_t starts[] = {0, 3, 3, 7, 18, 26};
  std::vector<int64_t> begins;
  for (int number = 0; number < 26 / 4; ++number) {
    const Chunk chunk = FindChunk<4>({starts, 5, 26}, number);
    if (chunk.run < 0) continue;
    EXPECT(chunk.begin / 4 == number);
    begins.push_back(chunk.begin);
  }
  EXPECT(begins == (std::vector<int64_t>{7, 11, 18, 22}));
}

}  // namespace
}  // namespace tso::testing
