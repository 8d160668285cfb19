// Writes the fresh rows of all variables as one list.
#pragma once

#include "cc/core/fresh_rows.h"
#include "cc/engine/steps.h"

namespace tso::engine {

struct PlacedRenewal : RenewedRows {
  SlotHash draw;
};

template <class T, class Device>
void Renew(Device& device, const RenewRowsArgs& args) {
  std::vector<PlacedRenewal> parts;
  Stretches rows("the number of fresh rows");
  for (const RenewedRows& each : args.variables) {
    if (each.count == 0) continue;
    parts.push_back({each, SlotHash(HashKind::kMix, kFreshValueSeed, each.sample.rows)});
    rows.Append(each.count);
  }
  if (parts.empty()) return;
  device.ForEachInParts(
      device.Upload(parts), rows.On(device),
      [] TSO_ON_DEVICE(const PlacedRenewal& part, int64_t i, int64_t) {
        const uint64_t row = uint64_t(part.fresh[i].row) - part.first_row;
        if (row >= uint64_t(part.variable.rows)) return;
        T* values = part.variable.template Row<T>(row);
        const T* sample = part.sample.template Row<T>(0);
        const int64_t width = part.variable.cols, stride = part.sample.cols;
        if (part.sample.size() == 1) {
          for (int64_t col = 0; col < width; ++col) values[col] = sample[0];
          return;
        }
        const MixedId key = part.draw.Mix(part.fresh[i].key);
        for (int64_t col = 0; col < width; ++col) {
          values[col] = sample[key.Slot(col, part.draw.rows()) * stride + (stride > 1 ? col : 0)];
        }
      });
}

template <class Device>
void Run(Device& device, const RenewRowsArgs& args) {
  VisitFloat(args.variables[0].variable.dtype,
             [&](auto element) { Renew<decltype(element)>(device, args); });
}

template <class T, class Device>
void Fill(Device& device, Matrix rows, T value) {
  device.ForEachCell(rows.rows, rows.cols, [=] TSO_ON_DEVICE(int64_t row, int64_t col) {
    rows.Row<T>(row)[col] = value;
  });
}

template <class Device>
void Run(Device& device, const FillArgs& args) {
  Visit<Float16, BFloat16, float, double, uint8_t>(args.rows.dtype, [&](auto element) {
    Fill(device, args.rows, Narrow<decltype(element)>(args.value));
  });
}

}  // namespace tso::engine
