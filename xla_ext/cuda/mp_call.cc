#include "xla_ext/cuda/mp_call.h"

#include <exception>

namespace distlinalg {
namespace {

// The most rows or columns that any of `parts` ranks holds.
int64_t LargestShare(int64_t size, int64_t block, int64_t parts) {
  const int64_t round = block * parts;
  return size / round * block + std::min(size % round, block);
}

}  // namespace

MpCall::Grid::Grid(const Communicator& communicator, CUstream stream, int rows, int cols) {
  Require(rows > 0 && cols > 0 && rows * cols == communicator.size, "a ", cols, "x", rows,
          " grid does not fit ", communicator.size, " ranks");
  CUdevice device;
  DISTLINALG_CALL(Driver, cuCtxGetDevice, &device);
  DISTLINALG_CALL(CusolverMp, cusolverMpCreate, &handle, device, stream);
  DISTLINALG_CALL(CusolverMp, cusolverMpCreateDeviceGrid, handle, &grid, communicator.nccl, rows,
                  cols, CUSOLVERMP_GRID_MAPPING_COL_MAJOR);
}

void MpCall::DestroyDescriptor::operator()(cusolverMpMatrixDescriptor_t descriptor) const {
  Loaded<CusolverMp>().cusolverMpDestroyMatrixDesc(descriptor);
}

MpCall::MpCall(ffi::Context& context, const ffi::Dictionary& attributes, Position position,
               Info info)
    : stream_(context),
      communicator_(Unwrap(GetCommunicator(context, attributes))),
      info_(info->typed_data()),
      block_(Attribute<int64_t>(attributes, "block")),
      rows_(Attribute<int64_t>(attributes, "grid_cols")),
      cols_(Attribute<int64_t>(attributes, "grid_rows")),
      grid_(Key(communicator_.nccl, communicator_.rank, stream_.get(), rows_, cols_), communicator_,
            stream_.get(), rows_, cols_) {
  Require(block_ > 0, "block must be positive");
  int32_t expected;
  stream_.CopyToHost(&expected, position.typed_data(), sizeof(expected));
  in_position_ = expected == communicator_.rank;
}

cusolverMpMatrixDescriptor_t MpCall::Describe(const Matrix& local, int64_t rows, int64_t cols) {
  Require(rows > 0 && cols > 0 && local.rows >= LargestShare(rows, block_, rows_) &&
              local.cols >= LargestShare(cols, block_, cols_),
          "a ", local.cols, "x", local.rows, " buffer cannot hold a rank's part of a ", cols, "x",
          rows, " matrix");
  cusolverMpMatrixDescriptor_t descriptor;
  DISTLINALG_CALL(CusolverMp, cusolverMpCreateMatrixDesc, &descriptor, grid_->grid,
                  DataType(local.type), rows, cols, block_, block_, 0, 0, local.ld);
  return descriptors_.emplace_back(descriptor).get();
}

void MpCall::Run(const char* name, const std::function<cusolverStatus_t(Workspace&)>& measure,
                 const std::function<cusolverStatus_t(const Workspace&)>& routine) {
  Workspace workspace;
  std::unique_ptr<char[]> host;
  std::exception_ptr trouble;
  try {
    Require(in_position_, "NCCL's rank order is not the mesh's. Use engine=\"xla\".");
    Check(measure(workspace), name);
    workspace.device = stream_.Allocate(workspace.device_bytes);
    host = std::make_unique_for_overwrite<char[]>(workspace.host_bytes);
    workspace.host = host.get();
  } catch (...) {
    trouble = std::current_exception();
  }
  if (!(communicator_.size == 1 ? !trouble : Unwrap(communicator_.All(!trouble, info_)))) {
    if (trouble) std::rethrow_exception(trouble);
    throw Failure(ffi::ErrorCode::kAborted,
                  "another rank could not start a cuSOLVERMp call. Its error names the cause.");
  }
  stream_.Fill(info_, 0, sizeof(*info_));
  const cusolverStatus_t status = routine(workspace);

  // This also keeps the host workspace alive for as long as the library may use it.
  int info;
  stream_.CopyToHost(&info, info_, sizeof(info));
  if (info < 0) throw Failure(ffi::ErrorCode::kInternal, name, " refused its argument ", -info);
  // A matrix that cannot be factored gives this status on all ranks, and a positive info.
  const bool numerical = status == CUSOLVER_STATUS_INTERNAL_ERROR && info > 0;
  if (!numerical) Check(status, name);
}

}  // namespace distlinalg
