// The OpKernels that let a table's variables follow its map, on whatever device they lie.
#include "cc/core/fresh_rows.h"

#include "cc/kernels/kernel.h"
#include "cc/kernels/resizing.h"
#include "cc/kernels/variables.h"

namespace tso::kernels {
namespace {

std::vector<VariableInput> EachOf(const Call& call, const char* name, tensorflow::DataType dtype) {
  std::vector<VariableInput> inputs;
  for (int v = 0; v < call.InputList(name).size(); ++v) inputs.push_back({name, dtype, v});
  return inputs;
}

class GrowRows : public Kernel {
 public:
  explicit GrowRows(Construction* c)
      : Kernel(c),
        dtype_(Attr<tensorflow::DataType>(c, "T")),
        offsets_(Attr<std::vector<int64_t>>(c, "offsets")) {}

 private:
  void Run(Call& call) const override {
    const std::vector<VariableInput> inputs = EachOf(call, "var", dtype_);
    CheckCount("offsets", offsets_.size(), inputs.size());
    const Indices sizes =
        IndicesOf(CheckShape("sizes", call.Input("sizes"), {int64_t(inputs.size())}));
    WritableVariables tables(call, inputs);
    for (int v = 0; v < sizes.size; ++v) {
      CheckHasRows("var", tables[v]);
      CheckEntry("offsets", offsets_, v, -kMaxTableRows, kMaxEntries);
      Check(sizes[v] >= 0 && sizes[v] <= kMaxEntries, "`sizes[", v, "]` = ", sizes[v],
            " is not in [0, ", kMaxEntries, "]");
    }
    for (int v = 0; v < sizes.size; ++v) {
      Resize(call, tables.Mutable(v), std::max(tables[v].dim_size(0), sizes[v] + offsets_[v]));
    }
  }

  tensorflow::DataType dtype_;
  std::vector<int64_t> offsets_;
};

class GrowSlots : public Kernel {
 public:
  explicit GrowSlots(Construction* c)
      : Kernel(c),
        dtype_(Attr<tensorflow::DataType>(c, "T")),
        slot_type_(Attr<tensorflow::DataType>(c, "Tslots")),
        var_of_(Attr<std::vector<int64_t>>(c, "var_of")),
        starts_(Attr<std::vector<float>>(c, "starts")) {}

 private:
  void Run(Call& call) const override {
    std::vector<VariableInput> inputs = EachOf(call, "var", dtype_);
    const int count = inputs.size(), slots = call.InputList("slots").size();
    CheckCount("var_of", var_of_.size(), slots);
    CheckCount("starts", starts_.size(), slots);
    for (const VariableInput& slot : EachOf(call, "slots", slot_type_)) inputs.push_back(slot);
    WritableVariables state(call, inputs);
    for (int s = 0; s < slots; ++s) {
      CheckHasRows("var", state[CheckEntry("var_of", var_of_, s, 0, count - 1)]);
      CheckHasRows("slots", state[count + s]);
    }
    for (int s = 0; s < slots; ++s) {
      Resize(call, state.Mutable(count + s), state[var_of_[s]].dim_size(0), starts_[s]);
    }
  }

  tensorflow::DataType dtype_, slot_type_;
  std::vector<int64_t> var_of_;
  std::vector<float> starts_;
};

class RenewRows : public Kernel {
 public:
  explicit RenewRows(Construction* c)
      : Kernel(c), first_rows_(Attr<std::vector<int64_t>>(c, "first_rows")) {}

 private:
  void Run(Call& call) const override {
    const tensorflow::OpInputList fresh = call.InputList("fresh"),
                                  samples = call.InputList("samples");
    CheckCount("first_rows", first_rows_.size(), fresh.size());
    const WritableVariables variables(call, EachOf(call, "var", samples[0].dtype()));
    RenewRowsArgs args;
    for (int v = 0; v < fresh.size(); ++v) {
      const Matrix variable = RowsOf(CheckHasRows("var", variables[v]));
      const Matrix sample = RowsOf(CheckRank("samples", samples[v], 2));
      Check(sample.rows >= 1 && sample.rows <= kMaxEntries &&
                (sample.cols == 1 || sample.cols == variable.cols),
            "a sample must have rows of width 1 or ", variable.cols, ", but has shape ",
            samples[v].shape());
      const int64_t count = CheckRank("fresh", fresh[v], 2).dim_size(0);
      const void* rows = CheckShape("fresh", fresh[v], {count, 2}).data();
      args.variables.push_back({variable,
                                CheckEntry("first_rows", first_rows_, v, 0, kMaxTableRows),
                                static_cast<const FreshRow*>(rows), count, sample});
    }
    call.backend().Run(args);
  }

  std::vector<int64_t> first_rows_;
};

const Registration kFreshRowKernels[] = {
    {"Tso>GrowRows", Make<GrowRows>, {"var", "sizes"}},
    {"Tso>GrowSlots", Make<GrowSlots>, {"var", "slots"}},
    {"Tso>RenewRows", Make<RenewRows>, {"var"}},
};

}  // namespace
}  // namespace tso::kernels
