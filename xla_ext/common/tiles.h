// In-place kernels on windows of a device's part of a matrix, whose operands tile_call.h describes.
// Equations here are in terms of the row-major buffers. Attributes are in backquotes.

#ifndef XLA_EXT_COMMON_TILES_H_
#define XLA_EXT_COMMON_TILES_H_

#include "xla_ext/common/tile_call.h"

namespace distlinalg {

// c = `alpha` op(a) op(b) + `beta` c, with `adjoint_a` and `adjoint_b`
void TileGemm(TileCall& call);

// c += `alpha` op(a) op(b), where op(a) and op(b) are parts of some v and of v^H, on the upper or
// `lower` triangle of the block-cyclic matrix that c is part of. A split product updates diagonal
// tiles whole.
void TileHerk(TileCall& call);

// b = `alpha` op(t)^-1 b on the `left`, or else `alpha` b op(t)^-1, with `lower`, `adjoint`, `unit`
void TileTrsm(TileCall& call);

// a = u^H u on the upper triangle, or l l^H on the `lower` one. The second result is LAPACK's info.
void TilePotrf(TileCall& call);

// b = a, or its `adjoint`. Where both windows name tiles, those that both have are copied.
void TileCopy(TileCall& call);

// Adds this rank's share of a v to y, where a is part of a Hermitian block-cyclic matrix. x is one
// row: v for all of a's columns, and then for all its rows. y is the same in the other order. A
// tile above the diagonal may stand for its mirror too. Only exported programs call this.
void TileHemv(TileCall& call);

// LAPACK's factorizations of the window's transpose. The second result is the pivots, which have
// 64 bits and count from 1, or the reflectors' scalars.
void TileGetrf(TileCall& call);
void TileGeqrf(TileCall& call);

}  // namespace distlinalg

#endif  // XLA_EXT_COMMON_TILES_H_
