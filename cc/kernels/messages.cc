// The OpKernels of messages of two operands. They check shapes and allocate outputs, and leave the
// work and its threads to the device's back end.
#include "cc/core/messages.h"
#include "cc/kernels/edges.h"

namespace tso::kernels {
namespace {

MessageOp MessageOpAttr(Construction* c, const char* name) {
  return ChoiceAttr<MessageOp>(c, name, {"add", "sub", "mul", "div", "left", "right"});
}

class MessageKernel : public Kernel {
 public:
  explicit MessageKernel(Construction* c)
      : Kernel(c),
        op_(MessageOpAttr(c, "message_op")),
        winners_op_(MessageOpAttr(c, "winners_op")),
        edge_type_(Attr<tensorflow::DataType>(c, "T")) {}

 protected:
  // Node data `[nodes, columns, span]`.
  const Tensor& ReadX(const Call& call) const {
    const Tensor& x = call.Input("x", 3);
    Check((x.dtype() == tensorflow::DT_DOUBLE) == (edge_type_ == tensorflow::DT_DOUBLE),
          "`x` must be float64 for float64 edge data, and float32 for any other");
    CheckLimit("the width of `x`", RowsOf(x).cols);
    return x;
  }

  Winners ReadWinners(const Call& call, const Edges& edges, const Tensor& x) const {
    const tensorflow::OpInputList keys = call.InputList("winners");
    if (keys.size() == 0) return {};
    Check(keys.size() == 3 && keys[0].dtype() == x.dtype() && keys[1].dtype() == edge_type_ &&
              keys[2].dtype() == x.dtype(),
          "`winners` must be empty, or hold node data, edge data and node data of the op's types");
    return {
        true, winners_op_,
        RowsOf(CheckShape("winners[0]", keys[0], ShapeWithRows(x.shape(), edges.from.num_nodes))),
        RowsOf(CheckShape("winners[1]", keys[1], ShapeOf({edges.size(), x.dim_size(1)}))),
        RowsOf(CheckShape("winners[2]", keys[2], ShapeWithRows(x.shape(), edges.to.num_nodes)))};
  }

  MessageOp op_;

 private:
  MessageOp winners_op_;
  tensorflow::DataType edge_type_;
};

class SendUeRecv : public MessageKernel {
 public:
  explicit SendUeRecv(Construction* c)
      : MessageKernel(c), reduction_(ReductionAttr(c)), reversed_(Attr<bool>(c, "reversed")) {}

 private:
  void Run(Call& call) const override {
    const Tensor& x = ReadX(call);
    const int64_t rows = x.dim_size(0), out_size = call.SizeInput("out_size");
    const Edges edges =
        reversed_ ? ReadEdges(call, out_size, rows) : ReadEdges(call, rows, out_size);
    const Tensor& y = call.Input("y", 2);
    Check(y.dim_size(0) == edges.size(), "`y` must have a row for each of the ", edges.size(),
          " edges, but has ", y.dim_size(0));
    CheckShape("y", y, ShapeOf({edges.size(), x.dim_size(1)}));
    const Winners winners = ReadWinners(call, edges, x);
    Check(reduction_ == Reduction::kSum || !(winners.given || reversed_),
          "`winners` and `reversed` need `reduce_op` \"sum\"");
    call.backend().Run(SendUeRecvArgs{edges, reversed_, RowsOf(x), RowsOf(y), op_, reduction_,
                                      winners,
                                      RowsOf(call.Output(0, ShapeWithRows(x.shape(), out_size)))});
  }

  Reduction reduction_;
  bool reversed_;
};

class SendUv : public MessageKernel {
  using MessageKernel::MessageKernel;

  void Run(Call& call) const override {
    const Tensor& x = ReadX(call);
    const Tensor& y = call.Input("y", 3);
    CheckShape("y", y, ShapeWithRows(x.shape(), y.dim_size(0)));
    const Edges edges = ReadEdges(call, x.dim_size(0), y.dim_size(0));
    call.backend().Run(SendUvArgs{edges, RowsOf(x), RowsOf(y), op_, ReadWinners(call, edges, x),
                                  RowsOf(call.Output(0, ShapeOf({edges.size(), x.dim_size(1)})))});
  }
};

const Registration kMessagesKernels[] = {
    {"Tso>SendUeRecv", Make<SendUeRecv>, {"out_size"}},
    {"Tso>SendUv", Make<SendUv>},
};

}  // namespace
}  // namespace tso::kernels
