// Products of many rows with small kernels, and their gradient. The rows are read where they lie,
// and only once. Threads share panels of rows. For the kernel's gradient, each fixed slab of rows
// has a sum of its own, and those are added in order.
#include "cc/core/affine.h"

#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/affine.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/simd/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tso::cpu::HWY_NAMESPACE {
namespace {

int64_t TotalWidth(const std::vector<ConstMatrix>& matrices) {
  int64_t total = 0;
  for (const ConstMatrix& matrix : matrices) total += matrix.cols;
  return total;
}

// Fetches one of `parts` parts of some rows, so that they arrive while earlier ones are multiplied.
HWY_INLINE void PrefetchPart(ConstMatrix matrix, int64_t first_row, int64_t rows, int64_t part_size,
                             int64_t part) {
  const int64_t begin = first_row * matrix.cols + part * part_size;
  const int64_t end = Min(begin + part_size, Min(first_row + rows, matrix.rows) * matrix.cols);
  if (begin < end) PrefetchTile(matrix.Row<float>(0) + begin, end - begin);
}

// A last panel that is short does its last row several times.
template <class Tile>
HWY_INLINE void WritePanel(const AffineArgs& args, Strips<float> kernels, int64_t first_row,
                           Tile strip) {
  const Tag<float> d;
  const auto row_at = [&](int row) { return Min(first_row + row, args.out.rows - 1); };
  PanelSums<float, Tile> sums;
  const float* kernel = kernels.Row(strip, 0);
  for (const ConstMatrix& x : args.x) {
    const float* rows[kPanelRows];
    for (int row = 0; row < kPanelRows; ++row) rows[row] = x.Row<float>(row_at(row));
    sums.AddProduct(
        x.cols, [&](int row, int64_t k) { return rows[row][k]; },
        [&](int64_t k, int v)
            HWY_ATTR { return hn::Load(d, kernel + (k * Tile::kVectors + v) * kLanes<float>); });
    kernel += x.cols * Tile::kVectors * kLanes<float>;
  }
  const Matrix out = args.out;
  const float* bias = args.bias;
  const Vec<float> floor = hn::Set(d, args.relu ? 0 : -INFINITY);
  sums.ForEach([&](int row, int v, Vec<float> sum) HWY_ATTR {
    if (bias) sum += LoadWide(bias + strip.Col(v), strip.count);
    StoreNarrow(hn::IfThenZeroElse(sum < floor, sum), out.Row<float>(row_at(row)) + strip.Col(v),
                strip.count);
  });
}

// The gradients of the kernels, one under another, and under them that of the bias.
class GradSums {
 public:
  // The rows whose terms are summed in registers. They stay in the first cache meanwhile.
  static constexpr int64_t kBatch = 48;

  static int64_t Stride(const AffineGradArgs& args) {
    return RoundUp(args.grad.cols, kLanes<float>);
  }

  GradSums(const AffineGradArgs& args, float* sums)
      : args_(args), sums_(sums), stride_(Stride(args)) {}

  HWY_NOINLINE void Add(int64_t first_row, int64_t count) const {
    const ConstMatrix grad = args_.grad;
    float* sums = sums_;
    for (const ConstMatrix& x : args_.x) {
      const int64_t panels = CeilDiv(x.cols, kPanelRows);
      const int64_t grad_part = CeilDiv(kBatch * grad.cols, Max<int64_t>(panels, 1));
      for (int64_t panel = 0; panel < panels; ++panel) {
        PrefetchPart(x, first_row + kBatch, kBatch, kBatch * kPanelRows, panel);
        if (sums == sums_) PrefetchPart(grad, first_row + kBatch, kBatch, grad_part, panel);
        ForEachTile<float, kStripVectors>(grad.cols, [&](auto strip) HWY_ATTR {
          AddPanel(x, first_row, count, panel * kPanelRows, strip, sums);
        });
      }
      sums += x.cols * stride_;
    }
    ForEachTile<float, 8>(grad.cols,
                          [&](auto tile) HWY_ATTR { AddToBias(first_row, count, tile, sums); });
  }

 private:
  template <class Tile>
  HWY_INLINE void AddPanel(ConstMatrix x, int64_t first_row, int64_t count, int64_t first_col,
                           Tile strip, float* to) const {
    const Tag<float> d;
    const int64_t units = args_.grad.cols, cols = Min<int64_t>(kPanelRows, x.cols - first_col);
    const float *left = x.Row<float>(first_row) + first_col,
                *grad = args_.grad.Row<float>(first_row);
    PanelSums<float, Tile> sums;
    const auto right = [&](int64_t k, int v) HWY_ATTR {
      return LoadWide(grad + k * units + strip.Col(v), strip.count);
    };
    if (cols == kPanelRows) {
      sums.AddProduct(count, [&](int col, int64_t k) { return left[k * x.cols + col]; }, right);
    } else {
      sums.AddProduct(
          count, [&](int col, int64_t k) { return left[k * x.cols + Min<int64_t>(col, cols - 1)]; },
          right);
    }
    to += first_col * stride_;
    sums.ForEach([&, stride = stride_](int col, int v, Vec<float> sum) HWY_ATTR {
      float* cell = to + col * stride + strip.Col(v);
      if (col < cols) hn::Store(hn::Load(d, cell) + sum, d, cell);
    });
  }

  template <class Tile>
  HWY_INLINE void AddToBias(int64_t first_row, int64_t count, Tile tile, float* to) const {
    const Tag<float> d;
    Vec<float> sums[Tile::kVectors];
    for (Vec<float>& sum : sums) sum = hn::Zero(d);
    for (int64_t row = first_row; row < first_row + count; ++row) {
      for (int v = 0; v < Tile::kVectors; ++v) {
        sums[v] += LoadWide(args_.grad.Row<float>(row) + tile.Col(v), tile.count);
      }
    }
    for (int v = 0; v < Tile::kVectors; ++v) {
      hn::Store(hn::Load(d, to + tile.Col(v)) + sums[v], d, to + tile.Col(v));
    }
  }

  const AffineGradArgs& args_;
  float* sums_;
  int64_t stride_;
};

}  // namespace

void Affine(Device& device, const AffineArgs& args) {
  constexpr int64_t kRowsAhead = 2 * kPanelRows;
  if (args.out.size() == 0) return;
  const int64_t depth = TotalWidth(args.x), units = args.out.cols;
  const Strips<float> kernels{
      device.scratch().Allocate<float>(depth * RoundUp(units, kLanes<float>)), depth, units};
  int64_t packed = 0;
  for (const ConstMatrix& kernel : args.kernels) {
    for (int64_t k = 0; k < kernel.rows; ++k) kernels.SetRow(packed++, kernel.Row<float>(k));
  }
  const auto write_panels = [&](int, int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t row = begin * kPanelRows; row < end * kPanelRows; row += kPanelRows) {
      for (const ConstMatrix& x : args.x) {
        PrefetchPart(x, row + kRowsAhead, kPanelRows, kPanelRows * x.cols, 0);
      }
      ForEachTile<float, kStripVectors>(
          units, [&](auto strip) HWY_ATTR { WritePanel(args, kernels, row, strip); });
    }
  };
  device.ForEachRange(CeilDiv(args.out.rows, kPanelRows), (depth + 8.0) * (units + 8) / 3,
                      write_panels);
}

// Each slab of rows has sums of its own, which are then added in order.
void AffineGrad(Device& device, const AffineGradArgs& args) {
  constexpr int64_t kMaxSlabs = 64, kMinBatches = 5, kBatch = GradSums::kBatch;
  const int64_t rows = args.grad.rows, units = args.grad.cols, stride = GradSums::Stride(args);
  if (units == 0) return;
  const int64_t depth = TotalWidth(args.x), size = (depth + 1) * stride;
  const int64_t batches = CeilDiv(rows, kBatch);
  int64_t slabs = 1;  // A power of two, which the usual numbers of threads share evenly.
  while (2 * slabs <= Min(batches / kMinBatches, kMaxSlabs)) slabs *= 2;
  float* sums = device.scratch().Allocate<float>(slabs * size);
  device.RunTasks(slabs, [&](int, int64_t slab) HWY_ATTR {
    std::fill_n(sums + slab * size, size, 0);
    const GradSums own(args, sums + slab * size);
    const int64_t end = PartBegin(batches, slabs, slab + 1) * kBatch;
    for (int64_t row = PartBegin(batches, slabs, slab) * kBatch; row < end; row += kBatch) {
      own.Add(row, Min(kBatch, rows - row));
    }
  });
  device.ForEachRange(depth + 1, slabs * stride / 4.0,
                      [&](int, int64_t begin, int64_t end) HWY_ATTR {
                        for (int64_t slab = 1; slab < slabs; ++slab) {
                          AddRow(sums + slab * size + begin * stride, sums + begin * stride,
                                 (end - begin) * stride);
                        }
                      });
  for (const Matrix& out : args.of_kernels) {
    for (int64_t k = 0; k < out.rows; ++k, sums += stride)
      ConvertRow(sums, out.Row<float>(k), units);
  }
  ConvertRow(sums, args.of_bias, units);
}

}  // namespace tso::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tso::cpu {

void Affine(Device& device, const AffineArgs& args) { TSO_DISPATCH(Affine)(device, args); }

void AffineGrad(Device& device, const AffineGradArgs& args) {
  TSO_DISPATCH(AffineGrad)(device, args);
}

const Implement<AffineArgs> kAffine(Affine);
const Implement<AffineGradArgs> kAffineGrad(AffineGrad);

}  // namespace tso::cpu
#endif
