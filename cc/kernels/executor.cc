// TensorFlow's executor hands ops that could run at once to several threads. A step of a few large
// ops, which share their own work, loses up to a fifth of its time to that. A step with many
// branches gains, if there are cores to spare. So this executor times both ways on the function at
// hand. It is the fast path `serial_step`. Either way it leaves the ops to TensorFlow's executor,
// so the kernels, results and errors are the same.
#include "tensorflow/core/common_runtime/executor.h"

#include <chrono>
#include <mutex>
#include <utility>

#include "cc/core/schedule_trials.h"
#include "tensorflow/core/common_runtime/executor_factory.h"
#include "tensorflow/core/platform/denormal.h"

namespace tso::kernels {
namespace {

using tensorflow::Executor;

// Whether this thread is about to hand over the first ops of a run.
thread_local bool is_starting = false;

// Only the first ops stay on the calling thread. Kernels get the runner too, and `tf.data` needs
// its threads.
Executor::Args OneOpAtATime(Executor::Args args) {
  args.run_all_kernels_inline = true;
  args.runner = [pool = args.runner](Executor::Args::Closure ops) {
    if (!std::exchange(is_starting, false)) return pool(std::move(ops));
    const tensorflow::port::ScopedFlushDenormal as_the_pool_does;
    ops();
  };
  return args;
}

class TimedExecutor final : public Executor {
 public:
  explicit TimedExecutor(std::unique_ptr<Executor> stock) : stock_(std::move(stock)) {}

 private:
  using Clock = std::chrono::steady_clock;

  void RunAsyncInternal(const Args& args, DoneCallback done) override {
    const bool is_serial = NextIsSerial();
    is_starting = is_serial;
    stock_->RunAsync(is_serial ? OneOpAtATime(args) : args,
                     [this, start = Clock::now(), done](const absl::Status& status) {
                       if (status.ok()) Record(Clock::now() - start);
                       done(status);
                     });
    is_starting = false;
  }

  bool NextIsSerial() {
    const std::lock_guard lock(mutex_);
    return trials_.NextIsSerial();
  }

  void Record(std::chrono::duration<double> time) {
    const std::lock_guard lock(mutex_);
    trials_.Record(time.count());
  }

  const std::unique_ptr<Executor> stock_;
  std::mutex mutex_;
  ScheduleTrials trials_;
};

class TimedExecutorFactory final : public tensorflow::ExecutorFactory {
  absl::Status NewExecutor(const tensorflow::LocalExecutorParams& params,
                           const tensorflow::Graph& graph,
                           std::unique_ptr<Executor>* out) override {
    std::unique_ptr<Executor> stock;
    TF_RETURN_IF_ERROR(tensorflow::NewExecutor("", params, graph, &stock));
    *out = std::make_unique<TimedExecutor>(std::move(stock));
    return absl::OkStatus();
  }
};

const bool kExecutorIsRegistered =
    (tensorflow::ExecutorFactory::Register("TSO_TIMED", new TimedExecutorFactory), true);

}  // namespace
}  // namespace tso::kernels
