#include "cc/ops/shapes.h"

namespace tso::ops {
namespace {

constexpr char kPartTypes[] =
    "T: list({half, bfloat16, float, double, bool, int8, uint8, int16, uint16, int32, uint32, "
    "int64, uint64})";

REGISTER_OP("Tso>PackMessages")
    .Input("parts: T")
    .Input("counts: int64")
    .Input("words: int64")
    .Output("messages: int32")
    .Attr(kPartTypes)
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->Matrix(c->UnknownDim(), c->UnknownDim()));
      return absl::OkStatus();
    })
    .Doc(R"doc(
Makes a message of so many `words` for each worker, out of the rows of several tensors.

`counts[w, p]` rows of part `p` go to worker `w`, and each part has its rows in the order of the
workers. A message holds the bytes of its rows, part after part, and then zeros.
)doc");

REGISTER_OP("Tso>UnpackMessages")
    .Input("messages: int32")
    .Input("counts: int64")
    .Output("parts: T")
    .Attr(kPartTypes)
    .Attr("row_shapes: list(shape)")
    .SetShapeFn([](InferenceContext* c) {
      std::vector<tensorflow::PartialTensorShape> rows;
      TF_RETURN_IF_ERROR(c->GetAttr("row_shapes", &rows));
      std::vector<ShapeHandle> parts(rows.size());
      for (size_t p = 0; p < rows.size(); ++p) {
        TF_RETURN_IF_ERROR(c->MakeShapeFromPartialTensorShape(rows[p], &parts[p]));
        TF_RETURN_IF_ERROR(c->Concatenate(c->Vector(c->UnknownDim()), parts[p], &parts[p]));
      }
      return c->set_output("parts", parts);
    })
    .Doc(R"doc(
The reverse of Tso>PackMessages, for the messages that the workers have sent to this one.
)doc");

}  // namespace
}  // namespace tso::ops
