// Products of many rows with small kernels, and their gradient. The rows are read where they lie,
// and only once. Threads share panels of rows. For the kernel's gradient, each fixed slab of rows
// has a sum of its own, and those are added in order.
#include "cc/core/affine.h"

#include "cc/cpu/device.h"
#include "cc/cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cc/cpu/kernels/affine.cc"
#include "hwy/foreach_target.h"

#include "cc/cpu/kernels/dense-inl.h"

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

// Takes a batch of rows at a time through the ReLU and all the products, in the first cache.
class BatchGradients {
 public:
  static constexpr int64_t kBatch = 8 * kPanelRows;

  // `sums` has the gradients of the kernels, one under another, and under them that of the bias.
  BatchGradients(const AffineGradArgs& args, const std::vector<const float*>& transposed,
                 float* before_relu, float* sums)
      : args_(args), transposed_(transposed), before_relu_(before_relu), sums_(sums) {}

  void Add(int64_t first_row, int64_t count) const {
    const int64_t units = args_.grad.cols;
    const float* grad = args_.grad.Row<float>(first_row);
    if (args_.relu_output) {
      ThroughRelu(grad, args_.relu_output + first_row * units, count * units, before_relu_);
      grad = before_relu_;
    }
    float* sums = sums_;
    for (const ConstMatrix& x : args_.x) {
      const int64_t panels = CeilDiv(x.cols, kPanelRows);
      for (int64_t panel = 0; panel < panels; ++panel) {
        PrefetchPart(x, first_row + kBatch, kBatch, kBatch * kPanelRows, panel);
        if (sums == sums_) PrefetchGrad(first_row + kBatch, panels, panel);
        const int64_t col = panel * kPanelRows;
        Multiply<true>({x.Row<float>(first_row) + col, 1, x.cols}, {grad, units},
                       {sums + col * units, units},
                       {Min<int64_t>(kPanelRows, x.cols - col), count, units});
      }
      sums += x.cols * units;
    }
    ForEachTile<float, 8>(units, [&](auto tile) HWY_ATTR { AddToBias(grad, count, tile, sums); });
    for (size_t i = 0; i < args_.of_x.size(); ++i) {
      const Matrix& of_x = args_.of_x[i];
      Multiply<false>({grad, units, 1}, {transposed_[i], of_x.cols},
                      {of_x.Row<float>(first_row), of_x.cols}, {count, units, of_x.cols});
    }
  }

 private:
  HWY_INLINE void PrefetchGrad(int64_t first_row, int64_t parts, int64_t part) const {
    ConstMatrix rows = args_.grad;
    const int64_t part_size = CeilDiv(kBatch * rows.cols, parts);
    PrefetchPart(rows, first_row, kBatch, part_size, part);
    rows.data = args_.relu_output;
    if (rows.data) PrefetchPart(rows, first_row, kBatch, part_size, part);
  }

  template <class Tile>
  HWY_INLINE void AddToBias(const float* grad, int64_t count, Tile tile, float* to) const {
    Vec<float> sums[Tile::kVectors];
    for (Vec<float>& sum : sums) sum = hn::Zero(Tag<float>());
    for (int64_t row = 0; row < count; ++row) {
      for (int v = 0; v < Tile::kVectors; ++v) {
        sums[v] += LoadWide(grad + row * args_.grad.cols + tile.Col(v), tile.count);
      }
    }
    for (int v = 0; v < Tile::kVectors; ++v) {
      float* cell = to + tile.Col(v);
      StoreNarrow(LoadWide(cell, tile.count) + sums[v], cell, tile.count);
    }
  }

  const AffineGradArgs& args_;
  const std::vector<const float*>& transposed_;
  float *before_relu_, *sums_;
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
  constexpr int64_t kMaxSlabs = 64, kMinBatches = 5, kBatch = BatchGradients::kBatch;
  const int64_t rows = args.grad.rows, units = args.grad.cols;
  const int64_t size = (TotalWidth(args.x) + 1) * units, batches = CeilDiv(rows, kBatch);
  int64_t slabs = 1;  // A power of two, which the usual numbers of threads share evenly.
  while (2 * slabs <= Min(batches / kMinBatches, kMaxSlabs)) slabs *= 2;
  std::vector<const float*> transposed;
  for (const ConstMatrix& kernel : args.kernels) {
    float* own = device.scratch().Allocate<float>(kernel.size());
    Transpose({kernel.Row<float>(0), units}, kernel.rows, units, own);
    transposed.push_back(own);
  }
  const PerWorker<float> before_relu = device.AllocatePerWorker<float>(kBatch * units);
  float* sums = device.scratch().Allocate<float>(slabs * size);
  device.RunTasks(slabs, [&](int worker, int64_t slab) HWY_ATTR {
    std::fill_n(sums + slab * size, size, 0);
    const BatchGradients own(args, transposed, before_relu[worker], sums + slab * size);
    const int64_t end = PartBegin(batches, slabs, slab + 1) * kBatch;
    for (int64_t row = PartBegin(batches, slabs, slab) * kBatch; row < end; row += kBatch) {
      own.Add(row, Min(kBatch, rows - row));
    }
  });
  AddSlabs(device, sums, slabs, size);
  for (const Matrix& out : args.of_kernels) {
    std::copy_n(sums, out.size(), out.Row<float>(0));
    sums += out.size();
  }
  std::copy_n(sums, units, args.of_bias);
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
