// The operands of the kernels in fused.cu. NVRTC compiles this too.
#ifndef XLA_EXT_CUDA_FUSED_H_
#define XLA_EXT_CUDA_FUSED_H_

#include "xla_ext/common/scalar.h"
#include "xla_ext/common/trapezoid.h"

namespace distlinalg {

// A factor is split into planes of 16-bit numbers, and those into tiles of kSide x kDepth. Its
// `outer` dimension is the one that the product keeps.
struct FusedFactor {
  static constexpr int kSide = 128, kDepth = 64, kTileBytes = 2 * kSide * kDepth, kMostPlanes = 3;
  static constexpr int kThreads = 256;
  // A complex number is a 2x2 block of the left factor, or 2x1 of the right.
  enum Form { kReal, kComplexLeft, kComplexRight };

  int outer_tiles() const { return (outer + kSide - 1) / kSide; }
  int inner_tiles() const { return (inner + kDepth - 1) / kDepth; }

  const float* data;
  Index outer_stride, inner_stride;  // in floats, from one real or complex number to the next
  int outer, inner;                  // in real numbers
  Form form;
  bool conjugate;
  int* exponents;  // for each line of whole tiles: the largest, and their sum. They start as zeros.
  char* planes;
};

struct FusedGemm {
  static constexpr int kThreads = 288, kBufferBytes = 12 * FusedFactor::kTileBytes;
  static constexpr int kSharedBytes = kBufferBytes + 1024;

  FusedFactor left, right;
  int* wide;  // starts as zero, and is set if half precision's range is too narrow
  float alpha, beta;
  float* c;
  Index ld;
  Trapezoid part;
};

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_FUSED_H_
