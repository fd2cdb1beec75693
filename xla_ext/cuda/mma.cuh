// Double-precision products on tensor cores.
#ifndef XLA_EXT_CUDA_MMA_CUH_
#define XLA_EXT_CUDA_MMA_CUH_

namespace distlinalg {

// c + a b^T for matrices of order 8, of which a lane has two neighbours in a row.
inline double2 AddProduct(double2 c, double2 a, double2 b) {
  const auto add = [&](double a, double b) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(c.x), "+d"(c.y)
        : "d"(a), "d"(b));
  };
  add(a.x, b.x), add(a.y, b.y);
  return c;
}

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_MMA_CUH_
