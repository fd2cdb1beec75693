#ifndef XLA_EXT_CPU_THREADS_H_
#define XLA_EXT_CPU_THREADS_H_

#include <algorithm>
#include <mutex>

#include "xla_ext/cpu/lapack.h"

namespace distlinalg {

// While one of these lives, OpenBLAS's threads are divided among `peers` devices. Otherwise every
// device would ask for all cores, and they would spin waiting for each other. OpenBLAS has one
// setting for the process, so the first to arrive changes it and the last to leave puts it back.
class ThreadShare {
 public:
  explicit ThreadShare(int64_t peers)
      : active_(peers > 1 && lapack_.get_threads && lapack_.set_threads) {
    if (!active_) return;
    std::lock_guard lock(mutex_);
    if (users_++ > 0) return;
    original_ = lapack_.get_threads();
    lapack_.set_threads(std::max<int64_t>(1, original_ / peers));
  }

  ThreadShare(const ThreadShare&) = delete;

  ~ThreadShare() {
    if (!active_) return;
    std::lock_guard lock(mutex_);
    if (--users_ == 0) lapack_.set_threads(original_);
  }

 private:
  static inline std::mutex mutex_;
  static inline int users_ = 0, original_ = 1;

  const Lapack& lapack_ = Loaded<Lapack>();
  const bool active_;
};

}  // namespace distlinalg

#endif  // XLA_EXT_CPU_THREADS_H_
