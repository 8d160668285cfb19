// The inputs, attributes and shapes that the bags share.
#pragma once

#include "cc/ops/shapes.h"

namespace tso::ops {

// An optional input is a list of no tensor or one.
#define TSO_IDS                      \
  Input("ids: Tids")                 \
      .Input("padding_id: Tpadding") \
      .Attr("Tids: {int32, int64}")  \
      .Attr("Tpadding: list({int64}) >= 0")

#define TSO_BAGS                                   \
  TSO_IDS.Input("offsets: Toffsets")               \
      .Attr("Toffsets: list({int32, int64}) >= 0") \
      .Attr("combiner: {'sum', 'mean', 'sqrtn', 'max', 'single'}")

#define TSO_WEIGHTED_BAGS \
  TSO_BAGS.Input("per_id_weights: Tweights").Attr("Tweights: list({float, double}) >= 0")

// With hash "none" the pool is a plain table, and `dim` is its width, or 0 if that is not known.
#define TSO_HASH Attr("dim: int >= 0").Attr("hash: {'mix', 'linear', 'none'}").Attr("seed: int")

// Appends the width of a vector to `shape`.
inline absl::Status WithWidth(InferenceContext* c, ShapeHandle shape, ShapeHandle* out) {
  int64_t dim;
  std::string hash;
  TF_RETURN_IF_ERROR(c->GetAttr("dim", &dim));
  TF_RETURN_IF_ERROR(c->GetAttr("hash", &hash));
  return c->Concatenate(
      shape, c->Vector(hash == "none" && dim == 0 ? InferenceContext::kUnknownDim : dim), out);
}

inline ShapeHandle IdsShape(InferenceContext* c) {
  std::vector<ShapeHandle> ids;
  return c->input("ids", &ids).ok() ? ids[0] : c->UnknownShape();
}

// The shape of the result without its last axis.
inline absl::Status BagsShape(InferenceContext* c, ShapeHandle* bags) {
  std::vector<ShapeHandle> offsets;
  std::string combiner;
  TF_RETURN_IF_ERROR(c->input("offsets", &offsets));
  TF_RETURN_IF_ERROR(c->GetAttr("combiner", &combiner));
  if (!offsets.empty()) return c->WithRank(offsets[0], 1, bags);
  *bags = IdsShape(c);
  if (combiner == "single") return absl::OkStatus();
  TF_RETURN_IF_ERROR(c->WithRankAtLeast(*bags, 1, bags));
  return c->Subshape(*bags, 0, -1, bags);
}

}  // namespace tso::ops
