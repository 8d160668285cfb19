// The reducing half of the engine. A team of up to a warp takes a run, and each of its threads
// folds one pack of columns in the order of the entries, so no thread waits for another.
//
// A Fold has a State, and
//   State Identity();
//   void Merge(State& state, const State& later);
// It takes in an Entry by the stages that Stages describes.
// A Finish is called as `finish(run, col, state)`.
#pragma once

#include "cuda/device.cuh"
#include "cuda/packs.cuh"

namespace tso::cuda {

// Longer runs are folded in chunks by many teams. Their states are merged a bundle at a time first,
// which leaves little to do in sequence even when one run holds every entry.
inline constexpr int kChunk = 256;
inline constexpr int kChunksPerBundle = 64;

// How threads are dealt out: a team to each task, and a thread to each pack of a row.
struct Teams {
  int64_t packs;
  int size_bits = 0;

  explicit Teams(int64_t packs_per_row) : packs(packs_per_row) {
    while (size() < Min<int64_t>(packs, kWarpThreads)) ++size_bits;
  }

  __host__ __device__ int size() const { return 1 << size_bits; }
  int64_t BlocksFor(int64_t tasks) const { return CeilDiv(tasks << size_bits, kBlockThreads); }
  int64_t ColumnTiles() const { return CeilDiv(packs, size()); }

  __device__ int64_t Task() const { return ThreadNumber() >> size_bits; }
  __device__ int64_t FirstPack() const {
    return blockIdx.y * size() + (threadIdx.x & (size() - 1));
  }
  __device__ int64_t PackStride() const { return gridDim.y * size(); }

  // The sum over a team, for each of its threads. Every thread of the warp must take part.
  template <class A>
  __device__ A Sum(A value) const {
    for (int distance = size() / 2; distance > 0; distance /= 2)
      value += __shfl_xor_sync(~0u, value, distance);
    return value;
  }
};

// A thread stalls where it first uses a loaded value, and the compiler moves no load across a
// branch. So kInFlight entries pass each stage together, and no stage uses what it loads itself:
//   void Index(Entry&, run, entry);     loads the entry's indices and weight;
//   void Locate(Entry&, col);           works out from them where its row lies;
//   void Load(Entry&, run, col);        loads the row as it is stored;
//   void Add(State&, const Entry&, run, col);
struct Stages {
  static constexpr int kInFlight = 4;
  // Grants a thread 64 registers. Left alone, the compiler puts loads off to make do with fewer.
  static constexpr int kBlocksPerSm = 4;

  template <class Entry>
  __device__ void Locate(Entry&, int64_t) const {}

  // Whether the rows of a run reach to this column.
  __device__ bool Reaches(int64_t, int64_t) const { return true; }
};

template <int kCount, class Fold>
__device__ void AddEntries(const Fold& fold, typename Fold::State& state, int64_t run,
                           int64_t first, int64_t col) {
  typename Fold::Entry entries[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) fold.Index(entries[i], run, first + i);
#pragma unroll
  for (int i = 0; i < kCount; ++i) fold.Locate(entries[i], col);
#pragma unroll
  for (int i = 0; i < kCount; ++i) fold.Load(entries[i], run, col);
#pragma unroll
  for (int i = 0; i < kCount; ++i) fold.Add(state, entries[i], run, col);
}

template <class Fold>
struct Folding {
  using State = typename Fold::State;

  Runs runs;
  Teams teams;
  Fold fold;
  State* partials;  // [chunk number, pack]
  int bundle;       // How many chunks one merged partial stands for.
  HasFault stopped;

  __host__ __device__ int64_t MaxChunks() const { return runs.max_entries / kChunk; }

  __device__ int64_t WholeChunks(int64_t run) const {
    return runs.Length(run) > kChunk ? runs.Length(run) / kChunk : 0;
  }

  __device__ State OfEntries(int64_t run, int begin, int end, int64_t pack) const {
    constexpr int kInFlight = Fold::kInFlight;
    const int64_t col = pack * Fold::kPackSize;
    State state = fold.Identity();
    if (!fold.Reaches(run, col)) return state;
#pragma unroll 1
    for (; end - begin >= kInFlight; begin += kInFlight)
      AddEntries<kInFlight>(fold, state, run, begin, col);
#pragma unroll 1
    for (; kInFlight > 1 && begin < end; ++begin) AddEntries<1>(fold, state, run, begin, col);
    return state;
  }

  __device__ State OfPartials(int64_t first, int count, int step, int64_t pack) const {
    State state = fold.Identity();
#pragma unroll 4
    for (int64_t i = 0; i < count; ++i) {
      const State later = partials[(first + i * step) * teams.packs + pack];
      fold.Merge(state, later);
    }
    return state;
  }
};

// Folds each whole chunk, or with kBundles merges each bundle of them into its first.
template <bool kBundles, class Fold>
__global__ void __launch_bounds__(kBlockThreads, Fold::kBlocksPerSm) FoldChunks(Folding<Fold> f) {
  const int64_t number = f.teams.Task();
  if (number >= f.MaxChunks() || f.stopped()) return;
  const Chunk chunk = FindChunk<kChunk>(f.runs, number);
  if (chunk.run < 0) return;
  const int64_t place = (chunk.begin - f.runs.starts[chunk.run]) / kChunk;
  if (kBundles && place % kChunksPerBundle != 0) return;
  for (int64_t pack = f.teams.FirstPack(); pack < f.teams.packs; pack += f.teams.PackStride()) {
    auto& partial = f.partials[number * f.teams.packs + pack];
    if constexpr (kBundles) {
      partial = f.OfPartials(
          number, Min<int64_t>(f.WholeChunks(chunk.run) - place, kChunksPerBundle), 1, pack);
    } else {
      partial = f.OfEntries(chunk.run, chunk.begin, chunk.begin + kChunk, pack);
    }
  }
}

template <class Fold, class Finish>
__global__ void __launch_bounds__(kBlockThreads, Fold::kBlocksPerSm)
    FinishRuns(Folding<Fold> f, Finish finish) {
  const int64_t run = f.teams.Task();
  if (run >= f.runs.count || f.stopped()) return;
  const int64_t begin = f.runs.starts[run], chunks = f.WholeChunks(run);
  for (int64_t pack = f.teams.FirstPack(); pack < f.teams.packs; pack += f.teams.PackStride()) {
    auto state = f.OfEntries(run, begin + chunks * kChunk, f.runs.starts[run + 1], pack);
    if (chunks > 0) {
      const auto rest = state;
      state = f.OfPartials(begin / kChunk, CeilDiv(chunks, f.bundle), f.bundle, pack);
      f.fold.Merge(state, rest);
    }
    finish(run, pack * Fold::kPackSize, state);
  }
}

template <class Fold, class Finish>
void ReduceRuns(Device& device, const Runs& runs, int64_t width, Fold fold, Finish finish,
                int64_t longest_run = kMaxEntries) {
  if (runs.count == 0 || width == 0) return;
  const Teams teams(width / Fold::kPackSize);
  Folding<Fold> folding{runs, teams, fold, nullptr, 1, device.stopped()};
  const int64_t chunks = longest_run > kChunk ? folding.MaxChunks() : 0;
  folding.partials = device.scratch().Allocate<typename Fold::State>(chunks * teams.packs);
  device.Launch(FoldChunks<false, Fold>, teams.BlocksFor(chunks), teams.ColumnTiles(), folding);
  if (chunks > kChunksPerBundle) {
    folding.bundle = kChunksPerBundle;
    device.Launch(FoldChunks<true, Fold>, teams.BlocksFor(chunks), teams.ColumnTiles(), folding);
  }
  device.Launch(FinishRuns<Fold, Finish>, teams.BlocksFor(runs.count), teams.ColumnTiles(), folding,
                finish);
}

// The part of a Fold whose state is one pack, combined lane by lane.
template <class T, int kSize, class Reducer>
struct PackFold : Stages {
  using State = Pack<Accum<T>, kSize>;
  static constexpr int kPackSize = kSize, kBlocksPerSm = sizeof(State) > 16 ? 3 : 4;

  __device__ State Identity() const {
    return State::Filled(Reducer::template Identity<Accum<T>>());
  }

  __device__ void Merge(State& state, const State& later) const {
    for (int i = 0; i < kSize; ++i) state[i] = Reducer::Combine(state[i], later[i]);
  }

  static constexpr bool kTakesWeights =
      std::is_same_v<Reducer, SumReducer> && !std::is_integral_v<T>;

  __device__ static Accum<T> Weight(const void* weights, int64_t entry) {
    return kTakesWeights && weights ? static_cast<const Accum<T>*>(weights)[entry] : 1;
  }

  __device__ void MergeWeighted(State& state, State values, Accum<T> weight) const {
    for (int i = 0; kTakesWeights && i < kSize; ++i) values[i] *= weight;
    Merge(state, values);
  }
};

template <class T, int kSize, class Reducer = SumReducer>
struct RowFold : PackFold<T, kSize, Reducer> {
  struct Entry {
    uint32_t row;
    Accum<T> weight;
    Pack<T, kSize> values;
  };

  Gather gather;

  __device__ void Index(Entry& e, int64_t, int64_t entry) const {
    e.row = gather.rows[entry];
    e.weight = this->Weight(gather.weights, entry);
  }
  __device__ void Load(Entry& e, int64_t, int64_t col) const {
    e.values = LoadPack<kSize>(gather.table.Row<T>(e.row) + col);
  }
  __device__ void Add(Pack<Accum<T>, kSize>& state, const Entry& e, int64_t, int64_t) const {
    this->MergeWeighted(state, Widened(e.values), e.weight);
  }
};

template <class T>
struct StoreRun {
  Runs runs;
  bool mean;
  Matrix out;

  template <class State>
  __device__ void operator()(int64_t run, int64_t col, const State& state) const {
    const int64_t length = runs.Length(run);
    StoreQuotient(state, mean ? length : length > 0, out.Row<T>(run) + col);
  }
};

}  // namespace tso::cuda
