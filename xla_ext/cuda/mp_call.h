// What every cuSOLVERMp handler does around its routine.
//
// A handler's first argument is its rank's position in the grid, row * grid_cols + column. Its
// matrices are that rank's parts of 2-D block-cyclic matrices with square tiles of order `block`.
// The buffers are row-major, so cuSOLVERMp sees each matrix, and the grid, transposed.

#ifndef XLA_EXT_CUDA_MP_CALL_H_
#define XLA_EXT_CUDA_MP_CALL_H_

#include <functional>
#include <memory>
#include <tuple>
#include <vector>

#include "distlinalg/communicator.h"
#include "xla_ext/cuda/pool.h"
#include "xla_ext/cuda/stream.h"

namespace distlinalg {

using Position = ffi::BufferR0<ffi::S32>;
using Info = ffi::ResultBufferR0<ffi::S32>;

struct Workspace {
  void* device = nullptr;
  size_t device_bytes = 0;
  void* host = nullptr;
  size_t host_bytes = 0;
};

class MpCall {
 public:
  MpCall(ffi::Context& context, const ffi::Dictionary& attributes, Position position, Info info);

  cusolverMpHandle_t handle() const { return grid_->handle; }
  Stream& stream() { return stream_; }
  int* info() const { return info_; }

  // Describes the rows x cols matrix of which `local` is this rank's part, until the call ends.
  cusolverMpMatrixDescriptor_t Describe(const Matrix& local, int64_t rows, int64_t cols);

  // Calls `measure` to size the workspace, and then `routine`, unless a rank lacks the memory: in
  // that case every rank throws, and none is left waiting in a collective.
  void Run(const char* name, const std::function<cusolverStatus_t(Workspace&)>& measure,
           const std::function<cusolverStatus_t(const Workspace&)>& routine);

 private:
  // Making a grid splits the communicator, and a handle must keep to one grid.
  struct Grid {
    Grid(const Communicator& communicator, CUstream stream, int rows, int cols);
    cusolverMpHandle_t handle;
    cusolverMpGrid_t grid;
  };
  using Key = std::tuple<ncclComm_t, int, CUstream, int, int>;
  struct DestroyDescriptor {
    void operator()(cusolverMpMatrixDescriptor_t descriptor) const;
  };

  Stream stream_;
  Communicator communicator_;
  int* info_;
  int64_t block_;
  int rows_, cols_;
  Borrowed<Key, Grid> grid_;
  bool in_position_;
  std::vector<std::unique_ptr<cusolverMpMatrixDescriptor, DestroyDescriptor>> descriptors_;
};

}  // namespace distlinalg

#endif  // XLA_EXT_CUDA_MP_CALL_H_
