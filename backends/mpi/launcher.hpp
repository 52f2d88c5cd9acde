#pragma once

#include <optional>

#include "core/src/ranks/transport.hpp"

namespace tarn::mpi {

/// What a launcher has told this process through its environment.
struct Launch {
  std::optional<int> rank;
  std::optional<int> count;
  /// Whether it speaks to MPICH and its relatives, and not to Open MPI.
  bool suits_mpich = false;
};

/// Loads and starts MPI. Throws Unsupported, with the reason, if there is none.
std::unique_ptr<Transport> start(const Launch& launch);

}  // namespace tarn::mpi
