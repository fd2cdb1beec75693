// The operands of the kernels in planes.cuh and fused.cuh. NVRTC compiles this too.
#ifndef XLA_EXT_CUDA_FUSED_H_
#define XLA_EXT_CUDA_FUSED_H_

#include "xla_ext/common/scalar.h"
#include "xla_ext/common/trapezoid.h"

namespace distlinalg {

// A factor is split into planes of 16-bit numbers, and those into tiles of kSide x kDepth. Its
// `outer` dimension is the one that the product keeps, and counts its lines.
struct FusedFactor {
  static constexpr int kSide = 128, kDepth = 64, kTileBytes = 2 * kSide * kDepth, kMostPlanes = 3;
  static constexpr int kMostInner = 4096, kThreads = 256, kMostStrays = kThreads;
  // A complex number is a 2x2 block of the left factor, or 2x1 of the right.
  enum Form { kReal, kComplexLeft, kComplexRight };

  // Of kSide lines: each one's largest exponent, and the tiles that are not all zeros, by how far
  // they reach from either end.
  struct Lines {
    int exponents[kSide], reach[2], padding[2];
  };
  // Entries too far below their line's largest for half precision, as line * kMostInner + place.
  struct Strays {
    int count, entries[kMostStrays], padding[3];
  };

  int outer_tiles() const { return (outer + kSide - 1) / kSide; }
  int inner_tiles() const { return (inner + kDepth - 1) / kDepth; }
  int tiles() const { return outer_tiles() * inner_tiles(); }

  const float* data;
  Index outer_stride, inner_stride;  // in floats, from one real or complex number to the next
  int outer, inner;                  // in real numbers
  Form form;
  bool conjugate;
  char* planes;
  Lines* lines;    // These two
  Strays* strays;  // start as zeros.
};

struct FusedGemm {
  static constexpr int kThreads = 384, kBufferBytes = 12 * FusedFactor::kTileBytes;
  static constexpr int kSharedBytes = kBufferBytes + 1024;

  struct State {
    int wide;   // whether half precision's range is too narrow
    int taken;  // tiles of c
    int padding[2];
  };

  // Those that are to be split. A real factor that meets its own transpose has one set of planes.
  int tiles() const {
    return factors[0].tiles() + (factors[1].planes == factors[0].planes ? 0 : factors[1].tiles());
  }

  FusedFactor factors[2];  // left and right
  State* state;            // starts as zeros
  bool strict;             // Otherwise errors are relative to each line's largest entry.
  float alpha, beta;
  float* c;
  Index ld;
  Trapezoid part;
};

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_FUSED_H_
