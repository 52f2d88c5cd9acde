#include "backends/mpi/launcher.hpp"
#include "tarn/error.hpp"

namespace tarn::mpi {

std::unique_ptr<Transport> start(const Launch& /*launch*/) {
  throw Unsupported("Tarn was built without MPI");
}

}  // namespace tarn::mpi
