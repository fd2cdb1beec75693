// Double-precision products on tensor cores.
#ifndef XLA_EXT_CUDA_MMA_CUH_
#define XLA_EXT_CUDA_MMA_CUH_

namespace distlinalg {

// Two matrices of order 8, one above the other. Of each, a lane has two neighbours in a row.
struct Tall {
  double2 upper, lower;
};

// c + a b^T. Hopper takes as long for half of this.
inline Tall AddProduct(Tall c, const Tall& a, double2 b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+d"(c.upper.x), "+d"(c.upper.y), "+d"(c.lower.x), "+d"(c.lower.y)
      : "d"(a.upper.x), "d"(a.lower.x), "d"(a.upper.y), "d"(a.lower.y), "d"(b.x), "d"(b.y));
  return c;
}

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_MMA_CUH_
