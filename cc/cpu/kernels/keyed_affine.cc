// The products of keyed_affine.h. They take a slab of rows, a piece of the columns and a band of
// the units at a time, so that all they use stays in a core's cache. In the forward pass threads
// share the slabs, whose size changes no bit. In the gradient they share the pieces of fixed slabs.
#include "cc/core/keyed_affine.h"

#include <numeric>

#include "cc/cpu/device.h"
#include "cc/cpu/kernels/key_groups.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/keyed_affine.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/dense-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kBand = 64;                    // Buffers have this many floats in a row.
constexpr int64_t kPlainPiece = 8 * kPanelRows;  // Columns with no keys are cut this narrow.
constexpr int64_t kChunkRows = 10 * kPanelRows;  // These stay in the first cache.
constexpr int64_t kSlab = KeyGroups::kMaxRows;

std::vector<Columns> PiecesOf(const std::vector<Columns>& all) {
  std::vector<Columns> pieces;
  for (const Columns& c : all) {
    if (c.is_keyed) pieces.push_back(c);
    for (int64_t col = 0; !c.is_keyed && col < c.width; col += kPlainPiece) {
      pieces.push_back({c.data + col, c.stride, Min(kPlainPiece, c.width - col), c.first + col});
    }
  }
  return pieces;
}

int64_t Widest(const std::vector<Columns>& pieces) {
  int64_t widest = 0;
  for (const Columns& piece : pieces) widest = Max(widest, piece.width);
  return widest;
}

// Handing a product to a row costs about as much as multiplying this many of its columns.
bool RepeatsPay(const KeyGroups& groups, int64_t rows, int64_t width) {
  constexpr int64_t kColumnsPerRow = 3;
  return (rows - groups.count) * width >= kColumnsPerRow * rows;
}

// Copies `count` rows of a piece next to each other, the k-th from row `row_at(k)`.
template <class RowAt>
HWY_NOINLINE void Pack(const Columns piece, int64_t count, RowAt row_at, float* packed) {
  ForEachTile<float, 8>(piece.width, [=](auto tile) HWY_ATTR {
    for (int64_t k = 0; k < count; ++k) {
      const float* from = piece.data + row_at(k) * piece.stride;
      for (int v = 0; v < tile.kVectors; ++v) {
        const int64_t col = tile.Col(v);
        StoreNarrow(LoadWide(from + col, tile.count), packed + k * piece.width + col, tile.count);
      }
    }
  });
}

// Adds row `from_at(k)` of `from` to the buffer's row `to_at(k)`, for each k below `count`.
template <class FromAt, class ToAt>
HWY_NOINLINE void AddRows(const float* from, int64_t stride, FromAt from_at, float* buffer,
                          ToAt to_at, int64_t count, int64_t width) {
  const Tag<float> d;
  ForEachTile<float, Min<int>(8, kBand / kLanes<float>)>(width, [&](auto tile) HWY_ATTR {
    for (int64_t k = 0; k < count; ++k) {
      const float* term = from + from_at(k) * stride;
      float* sum = buffer + to_at(k) * kBand;
      for (int v = 0; v < tile.kVectors; ++v) {
        const int64_t col = tile.Col(v);
        hn::Store(hn::Load(d, sum + col) + LoadWide(term + col, tile.count), d, sum + col);
      }
    }
  });
}

// One worker's forward pass.
class SlabProducts {
 public:
  static int64_t Floats(int64_t slab, int64_t widest) {
    return (2 * slab + widest) * kBand + kChunkRows * widest;
  }

  SlabProducts(const KeyedAffineArgs& args, int64_t slab, int64_t widest, float* buffers)
      : args_(args),
        sums_(buffers),
        products_(sums_ + slab * kBand),
        kernel_(products_ + slab * kBand),
        packed_(kernel_ + widest * kBand) {}

  void Write(const std::vector<Columns>& pieces, int64_t first_row, int64_t rows, int64_t unit) {
    const int64_t band = Min(kBand, args_.out.cols - unit);
    std::fill_n(sums_, rows * kBand, 0);
    for (Columns piece : pieces) {
      for (int64_t k = 0; k < piece.width; ++k) {
        ConvertRow(args_.kernel.Row<float>(piece.first + k) + unit, kernel_ + k * kBand, band);
      }
      piece.data += first_row * piece.stride;
      KeyGroups groups{group_of_row_, first_row_, rows};
      if (piece.is_keyed) GroupKeys(piece.keys, first_row, rows, groups);
      if (RepeatsPay(groups, rows, piece.width)) {  // Both ways give the same bits.
        AddKeyed(piece, groups, rows, band);
      } else {
        AddPlain(piece, rows, band);
      }
    }
    Finish(first_row, rows, unit, band);
  }

 private:
  void AddPlain(const Columns& piece, int64_t rows, int64_t band) {
    for (int64_t row = 0; row < rows; row += kChunkRows) {
      const int64_t count = Min(kChunkRows, rows - row);
      Pack(piece, count, [=](int64_t k) { return row + k; }, packed_);
      Multiply<true>({packed_, piece.width, 1}, {kernel_, kBand}, {sums_ + row * kBand, kBand},
                     {count, piece.width, band});
    }
  }

  void AddKeyed(const Columns& piece, const KeyGroups groups, int64_t rows, int64_t band) {
    for (int64_t group = 0; group < groups.count; group += kChunkRows) {
      const int64_t count = Min(kChunkRows, groups.count - group);
      Pack(piece, count, [=](int64_t k) { return groups.first_row[group + k]; }, packed_);
      Multiply<false>({packed_, piece.width, 1}, {kernel_, kBand},
                      {products_ + group * kBand, kBand}, {count, piece.width, band});
    }
    AddRows(
        products_, kBand, [=](int64_t row) { return groups.group_of_row[row]; }, sums_,
        [](int64_t row) { return row; }, rows, band);
  }

  void Finish(int64_t first_row, int64_t rows, int64_t unit, int64_t band) const {
    const Tag<float> d;
    const Matrix out = args_.out;
    const Vec<float> floor = hn::Set(d, args_.relu ? 0 : -INFINITY);
    ForEachVector<float>(band, [&](int64_t col, auto lanes) HWY_ATTR {
      const Vec<float> bias = args_.bias ? LoadWide(args_.bias + unit + col, lanes) : hn::Zero(d);
      for (int64_t row = 0; row < rows; ++row) {
        const Vec<float> sum = hn::Load(d, sums_ + row * kBand + col) + bias;
        StoreNarrow(hn::IfThenZeroElse(sum < floor, sum),
                    out.Row<float>(first_row + row) + unit + col, lanes);
      }
    });
  }

  const KeyedAffineArgs& args_;
  float *const sums_, *const products_, *const kernel_, *const packed_;
  uint16_t group_of_row_[kSlab], first_row_[kSlab];
};

// One piece of the columns in one slab of the rows.
struct GradTask {
  Columns piece;  // From the slab's first row.
  int64_t first_row, rows;
  float* of_kernel;  // The slab's own sums, from the piece's first row.
  KeyGroups groups = {};
  SumsByKey by_key = {};
};

// One worker's part of the gradient.
class PieceGradients {
 public:
  static int64_t Floats(int64_t slab, int64_t widest) {
    return (slab + widest) * kBand + kChunkRows * widest;
  }

  PieceGradients(ConstMatrix kernel, ConstMatrix grad, int64_t slab, int64_t widest, float* buffers)
      : kernel_(kernel),
        grad_(grad),
        sums_(buffers),
        transposed_(sums_ + slab * kBand),
        packed_(transposed_ + widest * kBand) {}

  void Write(const GradTask& task) const {
    std::fill_n(task.of_kernel, task.piece.width * grad_.cols, 0);
    for (int64_t unit = 0; unit < grad_.cols; unit += kBand) {
      const int64_t band = Min(kBand, grad_.cols - unit);
      task.piece.is_keyed ? WriteKeyed(task, unit, band) : WritePlain(task, unit, band);
    }
    for (int64_t group = 0; group < task.groups.count; ++group) {
      task.by_key.keys[group] = task.piece.keys[task.first_row + task.groups.first_row[group]];
    }
  }

 private:
  void WritePlain(const GradTask& task, int64_t unit, int64_t band) const {
    const int64_t width = task.piece.width, units = grad_.cols;
    for (int64_t row = 0; row < task.rows; row += kChunkRows) {
      const int64_t count = Min(kChunkRows, task.rows - row);
      Pack(task.piece, count, [=](int64_t k) { return row + k; }, packed_);
      Multiply<true>({packed_, 1, width}, {grad_.Row<float>(task.first_row + row) + unit, units},
                     {task.of_kernel + unit, units}, {width, count, band});
    }
  }

  void WriteKeyed(const GradTask& task, int64_t unit, int64_t band) const {
    const KeyGroups groups = task.groups;
    const int64_t width = task.piece.width, units = grad_.cols;
    Transpose({kernel_.Row<float>(task.piece.first) + unit, units}, width, band, transposed_);
    StridedRows<const float> by_group{grad_.Row<float>(task.first_row) + unit, units};
    if (groups.count < task.rows) {
      std::fill_n(sums_, groups.count * kBand, 0);
      AddRows(
          by_group.data, units, [](int64_t row) { return row; }, sums_,
          [=](int64_t row) { return groups.group_of_row[row]; }, task.rows, band);
      by_group = {sums_, kBand};
    }
    const auto multiply = unit == 0 ? Multiply<false> : Multiply<true>;
    for (int64_t group = 0; group < groups.count; group += kChunkRows) {
      const int64_t count = Min(kChunkRows, groups.count - group);
      const float* sums = by_group.data + group * by_group.stride;
      Pack(task.piece, count, [=](int64_t k) { return groups.first_row[group + k]; }, packed_);
      Multiply<true>({packed_, 1, width}, {sums, by_group.stride}, {task.of_kernel + unit, units},
                     {width, count, band});
      multiply({sums, by_group.stride, 1}, {transposed_, width},
               {task.by_key.sums + group * width, width}, {count, band, width});
    }
  }

  const ConstMatrix kernel_, grad_;
  float *const sums_, *const transposed_, *const packed_;
};

void Group(GradTask& task) {
  KeyGroups& groups = task.groups;
  GroupKeys(task.piece.keys, task.first_row, task.rows, groups);
  if (RepeatsPay(groups, task.rows, task.piece.width)) return;
  groups.count = task.rows;  // Each row is then a group, so nothing reads `group_of_row`.
  std::iota(groups.first_row, groups.first_row + task.rows, 0);
}

// Groups the keys of each task. In the same round of the threads, takes the gradient through ReLU.
void Prepare(Device& device, const KeyedAffineGradArgs& args, std::vector<GradTask>& tasks) {
  const int64_t size = args.grad.size(), count = tasks.size();
  const double cycles = 8.0 * tasks[0].rows + size / count / 4.0;
  device.ForEachRange(count, cycles, [&](int, int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t number = begin; number < end; ++number) {
      if (tasks[number].piece.is_keyed) Group(tasks[number]);
    }
    if (!args.relu_output) return;
    const int64_t first = PartBegin(size, count, begin);
    ThroughRelu(args.grad.Row<float>(0) + first, args.relu_output + first,
                PartBegin(size, count, end) - first, args.before_relu.Row<float>(0) + first);
  });
}

// The tasks of a piece are its slabs, in order.
void AllocateSums(const KeyedAffineGradArgs& args, GradTask* tasks, int64_t slabs) {
  int64_t count = 0;
  for (int64_t slab = 0; slab < slabs; ++slab) count += tasks[slab].groups.count;
  SumsByKey next = args.allocate(count, tasks->piece.width);
  for (GradTask* task = tasks; task < tasks + slabs; ++task) {
    task->by_key = next;
    next = {next.keys + task->groups.count, next.sums + task->groups.count * task->piece.width};
  }
}

}  // namespace

void KeyedAffine(Device& device, const KeyedAffineArgs& args) {
  if (args.out.size() == 0) return;
  const std::vector<Columns> pieces = PiecesOf(args.columns);
  const int64_t rows = args.out.rows, bands = CeilDiv(args.out.cols, kBand),
                widest = Widest(pieces);
  const int64_t workers =
      Min<int64_t>(device.workers(), device.TasksFor(args.out.size() * (args.kernel.rows / 32.0)));
  // Longer slabs have more repeats, but then the sums would leave the second cache.
  const int64_t slab = Min(kSlab / 2, CeilDiv(rows, CeilDiv(workers, bands)));
  const PerWorker<float> buffers(device.scratch(), workers, SlabProducts::Floats(slab, widest));
  std::atomic<int64_t> next = 0;
  device.RunTasks(workers, [&](int, int64_t worker) HWY_ATTR {
    SlabProducts own(args, slab, widest, buffers[worker]);
    for (int64_t task = next++; task < CeilDiv(rows, slab) * bands; task = next++) {
      const int64_t first_row = task / bands * slab;
      own.Write(pieces, first_row, Min(slab, rows - first_row), task % bands * kBand);
    }
  });
}

void KeyedAffineGrad(Device& device, const KeyedAffineGradArgs& args) {
  static constexpr float kOne = 1;
  const int64_t rows = args.grad.rows, units = args.grad.cols, depth = args.kernel.rows;
  std::vector<Columns> pieces = PiecesOf(args.columns);
  pieces.push_back({&kOne, 0, 1, depth});  // The bias is the weight of a column of ones.
  const int64_t slabs = Max<int64_t>(CeilDiv(rows, kSlab), 1), size = (depth + 1) * units;
  float* const sums = device.scratch().Allocate<float>(slabs * size);
  uint16_t* numbers = device.scratch().Allocate<uint16_t>(2 * rows * pieces.size());
  std::vector<GradTask> tasks;
  for (const Columns& piece : pieces) {
    for (int64_t slab = 0; slab < slabs; ++slab) {
      const int64_t first_row = slab * kSlab, own_rows = Min(kSlab, rows - first_row);
      tasks.push_back({piece, first_row, own_rows, sums + slab * size + piece.first * units});
      tasks.back().piece.data += first_row * piece.stride;
      tasks.back().groups = {numbers, numbers + own_rows};
      numbers += 2 * own_rows;
    }
  }
  Prepare(device, args, tasks);
  for (size_t task = 0; task < tasks.size(); task += slabs) {
    if (tasks[task].piece.is_keyed) AllocateSums(args, &tasks[task], slabs);
  }

  // The longest go first, so that the threads end together.
  const auto work = [](const GradTask& task) {
    return task.piece.width * (task.piece.is_keyed ? 2 * task.groups.count : task.rows);
  };
  std::sort(tasks.begin(), tasks.end(), [=](auto& a, auto& b) { return work(a) > work(b); });
  const int64_t slab = Min(rows, kSlab), widest = Widest(pieces);
  const int64_t workers =
      Min<int64_t>(device.workers(), device.TasksFor(args.grad.size() * (depth / 32.0)));
  const PerWorker<float> buffers(device.scratch(), workers, PieceGradients::Floats(slab, widest));
  const ConstMatrix grad = args.relu_output ? args.before_relu : args.grad;
  std::atomic<size_t> next = 0;
  device.RunTasks(workers, [&](int, int64_t worker) HWY_ATTR {
    const PieceGradients own(args.kernel, grad, slab, widest, buffers[worker]);
    for (size_t task = next++; task < tasks.size(); task = next++) own.Write(tasks[task]);
  });
  AddSlabs(device, sums, slabs, size);
  std::copy_n(sums, depth * units, args.of_kernel.Row<float>(0));
  std::copy_n(sums + depth * units, units, args.of_bias);
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void KeyedAffine(Device& device, const KeyedAffineArgs& args) {
  TSO_DISPATCH(KeyedAffine)(device, args);
}

void KeyedAffineGrad(Device& device, const KeyedAffineGradArgs& args) {
  TSO_DISPATCH(KeyedAffineGrad)(device, args);
}

const Implement<KeyedAffineArgs> kKeyedAffine(KeyedAffine);
const Implement<KeyedAffineGradArgs> kKeyedAffineGrad(KeyedAffineGrad);

}  // namespace tso::cpu
#endif
