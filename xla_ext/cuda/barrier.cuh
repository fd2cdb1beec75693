// Hopper's barriers, which count both threads and the bytes of asynchronous copies. Shared memory
// is named by 32-bit addresses.
#ifndef XLA_EXT_CUDA_BARRIER_CUH_
#define XLA_EXT_CUDA_BARRIER_CUH_

namespace distlinalg {

inline unsigned SharedAddress(const void* x) { return __cvta_generic_to_shared(x); }

inline void SyncCluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

class Barrier {
 public:
  void Start(int count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(at()), "r"(count) : "memory");
  }
  void Arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(at()) : "memory"); }
  // Arrives, and holds the phase open for so many bytes.
  void Expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at()), "r"(bytes)
                 : "memory");
  }
  void Fetch(unsigned to, const char* from, int bytes) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(to),
        "l"(from), "r"(bytes), "r"(at())
        : "memory");
  }
  // Stores x in a block of the cluster, whose own copy of this barrier counts it.
  void Send(int block, uint4* to, uint4 x) {
    asm volatile(
        "{ .reg .b32 to, at; mapa.shared::cluster.u32 to, %0, %2;"
        "mapa.shared::cluster.u32 at, %1, %2;"
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
        " [to], {%3, %4, %5, %6}, [at]; }" ::"r"(SharedAddress(to)),
        "r"(at()), "r"(block), "r"(x.x), "r"(x.y), "r"(x.z), "r"(x.w)
        : "memory");
  }
  void Wait(int parity) {
    for (int done = 0; !done;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
          "selp.b32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(at()), "r"(parity)
          : "memory");
    }
  }

 private:
  unsigned at() const { return SharedAddress(&word_); }

  unsigned long long word_;
};

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_BARRIER_CUH_
