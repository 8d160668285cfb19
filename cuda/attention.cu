// Attention for heads of any shape. One kernel takes each message's dot products, and then a fold
// gives each thread a pack of one head's columns. cuda/shared_heads.cuh has a shorter way for usual
// shapes.
#include "cc/engine/attention.h"
#include "cuda/shared_heads.cuh"

namespace tso::cuda {
namespace {

// One head of one message.
template <class A>
struct Slice {
  const Attention& a;
  int64_t head, at_src, at_dst, at_message;

  __device__ Slice(const Attention& attention, EdgeMessage message, int64_t h)
      : a(attention),
        head(h),
        at_src(message.src * a.heads + h),
        at_dst(message.dst * a.heads + h),
        at_message(message.number * a.heads + h) {}

  __device__ static A Read(const void* tensor, int64_t i, A if_absent = 0) {
    return tensor ? static_cast<const A*>(tensor)[i] : if_absent;
  }
  __device__ A Query(int64_t c) const { return Read(a.in.query, at_dst * a.depth + c); }
  __device__ A Key(int64_t c) const {
    return Read(a.in.key, at_src * a.depth + c) + Read(a.in.edge_key, at_message * a.depth + c);
  }
  __device__ A Value(int64_t c) const {
    return Read(a.in.value, at_src * a.width + c) + Read(a.in.edge_value, at_message * a.width + c);
  }
  __device__ A Keep() const { return Read(a.keep, at_message, 1); }

  // These two sum every `step`-th column.
  __device__ A Score(int64_t first, int step) const {
    A score = 0;
    for (int64_t c = first; c < a.depth; c += step) {
      const A query = Query(c), key = Key(c);
      score = a.in.attention ? std::fma(Read(a.in.attention, head * a.depth + c),
                                        (query + key) * LeakySlopeAt(query + key), score)
                             : std::fma(query, key, score);
    }
    return score;
  }
  __device__ A ValueTimes(const A* grad, int64_t first, int step) const {
    A dot = 0;
    for (int64_t c = first; c < a.width; c += step)
      dot = std::fma(grad[at_dst * a.width + c], Value(c), dot);
    return dot;
  }
};

// Both are [entries of the runs, heads].
template <class A>
struct DotProducts {
  A* scores;
  A* of_values;  // With the result's gradient, if there is one.
};

// A team takes one head of one message.
template <class A>
__global__ void DotProductsKernel(Teams teams, Attention a, MessagesAtNodes messages, const A* grad,
                                  DotProducts<A> out) {
  const int64_t task = teams.Task(), entry = task / a.heads, lane = teams.FirstPack();
  const bool exists = entry < messages.runs.starts[messages.runs.count];
  A score = 0, dot = 0, bias = 0;
  if (exists) {
    const Slice<A> slice(a, messages.At(messages.runs.Find(entry), entry), task % a.heads);
    score = slice.Score(lane, teams.size());
    dot = grad ? slice.ValueTimes(grad, lane, teams.size()) : 0;
    bias = slice.Read(a.in.bias, slice.at_message);
  }
  score = teams.Sum(score);
  if (grad) dot = teams.Sum(dot);
  if (!exists || lane != 0) return;
  out.scores[task] = score + bias;
  if (grad) out.of_values[task] = dot;
}

template <class A>
DotProducts<A> DotProductsOf(Device& device, const Attention& a, const MessagesAtNodes& messages,
                             const void* grad) {
  constexpr int kColumnsPerThread = 8;
  const int64_t slices = messages.runs.max_entries * a.heads;
  const DotProducts<A> out{device.scratch().Allocate<A>(slices),
                           grad ? device.scratch().Allocate<A>(slices) : nullptr};
  const Teams teams(CeilDiv(Max(a.depth, a.width), kColumnsPerThread));
  device.Launch(DotProductsKernel<A>, teams.BlocksFor(slices), 1, teams, a, messages,
                static_cast<const A*>(grad), out);
  return out;
}

struct NumberedMessage : EdgeMessage {
  int64_t entry;
};

// What a message reads depends on which optional tensors there are, so it is loaded as it is added.
template <class A>
struct MessageByMessage {
  using Entry = NumberedMessage;

  MessagesAtNodes messages;
  DotProducts<A> dots;

  __device__ void Index(NumberedMessage& message, int64_t node, int64_t entry) const {
    message = {messages.At(node, entry), entry};
  }
  __device__ void Load(NumberedMessage&, int64_t, int64_t) const {}
};

template <class A, int kSize>
struct AttendFold : SoftmaxFold<A, kSize>, MessageByMessage<A> {
  using State = typename SoftmaxFold<A, kSize>::State;
  static constexpr int kInFlight = 1, kBlocksPerSm = sizeof(A) > 4 ? 2 : 3;

  AttentionArgs args;

  __device__ void Add(State& state, const NumberedMessage& message, int64_t, int64_t col) const {
    const Attention& a = args.attention;
    if (!message.counts) return;
    const int64_t head = uint32_t(col) / uint32_t(a.width), c = col - head * a.width;
    const Slice<A> slice(a, message, head);
    State own{LoadWide<kSize>(static_cast<const A*>(a.in.value) + slice.at_src * a.width + c),
              this->dots.scores[message.entry * a.heads + head], 1};
    for (int i = 0; i < kSize; ++i) {
      own.values[i] += slice.Read(a.in.edge_value, slice.at_message * a.width + c + i);
      own.values[i] *= slice.Keep();
    }
    if (args.shares && c == 0) static_cast<A*>(args.shares)[slice.at_message] = own.largest;
    this->Merge(state, own);
  }
};

template <class A>
struct StoreAttended {
  A *out, *log_sums;
  int64_t heads, width;

  template <class State>
  __device__ void operator()(int64_t node, int64_t col, const State& state) const {
    StoreQuotient(state.values, state.sum, out + node * heads * width + col);
    if (col % width == 0)
      log_sums[node * heads + col / width] = state.largest + std::log(state.sum);
  }
};

enum class GradOf { kQuery, kAttention, kKey, kValue };

template <class A, int kSize>
struct BackFold : PackFold<A, kSize, SumReducer>, MessageByMessage<A> {
  static constexpr int kInFlight = 1, kBlocksPerSm = sizeof(A) > 4 ? 2 : 3;

  AttentionPass pass;
  GradOf wanted;

  __device__ void Add(Pack<A, kSize>& state, const NumberedMessage& message, int64_t,
                      int64_t col) const {
    if (message.counts) this->Merge(state, Terms(message, col));
  }

  __device__ Pack<A, kSize> Terms(const NumberedMessage& message, int64_t col) const {
    const Attention& a = pass.args.attention;
    Pack<A, kSize> terms;
    const uint32_t size = wanted == GradOf::kValue ? a.width : a.depth;
    const int64_t head = uint32_t(col) / size, c = col - head * size;
    const Slice<A> slice(a, message, head);
    const int64_t place = message.entry * a.heads + head;
    const A share = std::exp(this->dots.scores[place] -
                             FiniteShift(slice.Read(pass.args.log_sums, slice.at_dst)));
    const A* grad = static_cast<const A*>(pass.args.grad) + slice.at_dst * a.width;
    if (wanted == GradOf::kValue) {
      terms = LoadWide<kSize>(grad + c);
      for (int i = 0; i < kSize; ++i) terms[i] *= share * slice.Keep();
      return terms;
    }
    const A dot = this->dots.of_values[place];
    const A share_grad = slice.Keep() * dot + slice.Read(pass.args.shares_grad, slice.at_message);
    const A score_grad = share * (share_grad - slice.Read(pass.totals, slice.at_dst));
    if (wanted == GradOf::kQuery && c == 0) {
      if (pass.scores_grad) static_cast<A*>(pass.scores_grad)[slice.at_message] = score_grad;
      if (pass.weights) static_cast<A*>(pass.weights)[slice.at_message] = share * slice.Keep();
    }
    for (int i = 0; i < kSize; ++i) terms[i] = score_grad * Slope(slice, c + i);
    return terms;
  }

  __device__ A Slope(const Slice<A>& slice, int64_t c) const {
    const Attention& a = pass.args.attention;
    const A query = slice.Query(c), key = slice.Key(c);
    if (!a.in.attention) return wanted == GradOf::kQuery ? key : query;
    return LeakySlopeAt(query + key) * (wanted == GradOf::kAttention
                                            ? query + key
                                            : slice.Read(a.in.attention, slice.head * a.depth + c));
  }
};

}  // namespace

void Attend(Device& device, const AttentionArgs& args, const MessagesAtNodes& messages) {
  const Attention& a = args.attention;
  CheckLimit("the number of heads times their width", a.heads * Max(a.width, a.depth));
  const auto reduce = [&](auto element, auto fold) {
    using A = decltype(element);
    ReduceRuns(device, messages.runs, a.heads * a.width, fold,
               StoreAttended<A>{static_cast<A*>(args.out), static_cast<A*>(args.log_sums), a.heads,
                                a.width});
  };
  if (CanShareHeads(a, {args.out})) {
    return VisitDepth(a, [&](auto depth) {
      reduce(float{}, SharedAttendFold<decltype(depth)::value>{{}, args, messages});
    });
  }
  Visit<float, double>(a.dtype, [&](auto element) {
    using A = decltype(element);
    const DotProducts<A> dots = DotProductsOf<A>(device, a, messages, nullptr);
    VisitPackSize<A>({a.width}, {a.in.value, args.out}, [&](auto size) {
      reduce(element, AttendFold<A, decltype(size)::value>{{}, {messages, dots}, args});
    });
  });
}

void AttendBack(Device& device, const AttentionPass& pass) {
  const Attention& a = pass.args.attention;
  const Runs& runs = pass.messages.runs;
  CheckLimit("the number of heads times their width", a.heads * Max(a.width, a.depth));
  const AttentionTensors<void*>& grads = pass.args.grads;
  if (CanShareHeads(a, {pass.args.grad, grads.query, grads.key, grads.value})) {
    return SharedAttendBack(device, pass);
  }
  Visit<float, double>(a.dtype, [&](auto element) {
    using A = decltype(element);
    const ScratchAllocator::Scope scope(device.scratch());
    const DotProducts<A> dots = DotProductsOf<A>(device, a, pass.messages, pass.args.grad);
    const auto reduce = [&](GradOf wanted, void* out, int64_t per_head) {
      VisitPackSize<A>({per_head}, {pass.args.grad, out}, [&](auto size) {
        ReduceRuns(device, runs, a.heads * per_head,
                   BackFold<A, decltype(size)::value>{{}, {pass.messages, dots}, pass, wanted},
                   StoreRun<A>{runs, false, {out, a.dtype, runs.count, a.heads * per_head}});
      });
    };
    if (pass.messages.at_src) {
      reduce(GradOf::kKey, grads.key, a.depth);
      reduce(GradOf::kValue, grads.value, a.width);
    } else {
      reduce(GradOf::kQuery, grads.query, a.depth);
      if (a.in.attention) reduce(GradOf::kAttention, pass.attention_parts, a.depth);
    }
  });
}

const Implement<AttentionArgs> kAttention(engine::Run);
const Implement<AttentionGradArgs> kAttentionGrad(engine::Run);

}  // namespace tso::cuda
