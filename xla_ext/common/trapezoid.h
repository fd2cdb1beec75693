// The part of a rank's window that lies in one triangle of a block-cyclic matrix. NVRTC compiles
// this too.
#ifndef XLA_EXT_COMMON_TRAPEZOID_H_
#define XLA_EXT_COMMON_TRAPEZOID_H_

namespace distlinalg {

struct Trapezoid {
  struct Line {
    int Global(int i) const {
      return (first + (offset + i) / block * stride) * block + (offset + i) % block;
    }

    int block = 1, first = 0, stride = 1;  // as in tile_call.h's Extent
    int offset = 0;                        // of the window's first entry, in that extent
  };

  // Whether it has any entry of these rows and columns, the last ones included.
  bool Meets(int top, int bottom, int left, int right) const {
    return side == 0 || (side > 0 ? rows.Global(bottom) >= cols.Global(left)
                                  : rows.Global(top) <= cols.Global(right));
  }

  int side = 0;  // 1 for the lower triangle, -1 for the upper, and 0 for all
  Line rows, cols;
};

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_TRAPEZOID_H_
