// SciPy's BLAS and LAPACK, which jaxlib calls too. Every argument is passed by pointer.

#ifndef XLA_EXT_CPU_LAPACK_H_
#define XLA_EXT_CPU_LAPACK_H_

#include "xla_ext/common/symbols.h"

namespace distlinalg {

struct Lapack {
  using Flag = const char*;
  using Size = const int*;
  using In = const void*;

  using Gemm = void (*)(Flag, Flag, Size, Size, Size, In, In, Size, In, Size, In, void*, Size);
  using Gemv = void (*)(Flag, Size, Size, In, In, Size, In, Size, In, void*, Size);
  using Herk = void (*)(Flag, Flag, Size, Size, In, In, Size, In, void*, Size);
  using Trsm = void (*)(Flag, Flag, Flag, Flag, Size, Size, In, In, Size, void*, Size);
  using Potrf = void (*)(Flag, Size, void*, Size, int*);
  using Getrf = void (*)(Size, Size, void*, Size, int*, int*);
  using Geqrt = void (*)(Size, Size, Size, void*, Size, void*, Size, void*, int*);
  using Syevr = void (*)(Flag, Flag, Flag, Size, void*, Size, In, In, Size, Size, In, int*, void*,
                         void*, Size, int*, void*, Size, int*, Size, int*);
  using Heevr = void (*)(Flag, Flag, Flag, Size, void*, Size, In, In, Size, Size, In, int*, void*,
                         void*, Size, int*, void*, Size, void*, Size, int*, Size, int*);

  PerType<Gemm> gemm = Symbols<Gemm>("blas", "{}gemm", kLowerCase);
  PerType<Gemv> gemv = Symbols<Gemv>("blas", "{}gemv", kLowerCase);
  PerType<Herk> herk = Symbols<Herk>("blas", "{}", {"ssyrk", "dsyrk", "cherk", "zherk"});
  PerType<Trsm> trsm = Symbols<Trsm>("blas", "{}trsm", kLowerCase);
  PerType<Potrf> potrf = Symbols<Potrf>("lapack", "{}potrf", kLowerCase);
  PerType<Getrf> getrf = Symbols<Getrf>("lapack", "{}getrf", kLowerCase);
  PerType<Geqrt> geqrt = Symbols<Geqrt>("lapack", "{}geqrt", kLowerCase);
  // A Syevr for real types, and a Heevr for complex ones.
  PerType<void*> heevr = Symbols<void*>("lapack", "{}evr", {"ssy", "dsy", "che", "zhe"});

  // Null unless the library is OpenBLAS.
  int (*get_threads)() = Symbol<int (*)()>("openblas", "openblas_get_num_threads");
  void (*set_threads)(int) = Symbol<void (*)(int)>("openblas", "openblas_set_num_threads");
};

}  // namespace distlinalg

#endif  // XLA_EXT_CPU_LAPACK_H_
