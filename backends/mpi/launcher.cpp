// Notices a launcher without the help of MPI, so that its processes never each work alone.

#include "backends/mpi/launcher.hpp"

#include <fmt/format.h>

#include <charconv>
#include <cstdlib>
#include <cstring>

#include "tarn/error.hpp"

namespace tarn {
namespace {

std::optional<int> number_in(const char* variable) {
  const char* text = std::getenv(variable);
  int number = 0;
  if (text == nullptr || std::from_chars(text, text + std::strlen(text), number).ec != std::errc())
    return std::nullopt;
  return number;
}

mpi::Launch find_launch() {
  // mpirun comes before Slurm, inside which it may run.
  if (const auto count = number_in("OMPI_COMM_WORLD_SIZE"))
    return {number_in("OMPI_COMM_WORLD_RANK"), count};
  if (const auto count = number_in("PMI_SIZE")) return {number_in("PMI_RANK"), count, true};
  if (const auto count = number_in("MV2_COMM_WORLD_SIZE"))
    return {number_in("MV2_COMM_WORLD_RANK"), count, true};
  // Not SLURM_NTASKS, which a batch script's own commands have too.
  if (const auto count = number_in("SLURM_STEP_NUM_TASKS"))
    return {number_in("SLURM_PROCID"), count};
  if (const auto rank = number_in("PMIX_RANK")) return {rank, std::nullopt};
  return {number_in("PMI_RANK"), std::nullopt, true};
}

}  // namespace

bool is_one_of_several() {
  const mpi::Launch launch = find_launch();
  return launch.count ? *launch.count > 1 : launch.rank.has_value();
}

std::unique_ptr<Transport> open_transport() try {
  const mpi::Launch launch = find_launch();
  std::unique_ptr<Transport> transport = mpi::start(launch);
  // Under a launcher that it does not know, MPI takes each process for a job of its own.
  if (launch.count ? *launch.count != transport->count()
                   : launch.rank.value_or(0) >= transport->count()) {
    const int reached = transport->count();
    transport->finish();
    throw Unsupported(fmt::format(
        "MPI reaches only {} of them. Use the launcher that belongs to this MPI, or name the "
        "launcher's library in TARN_MPI_LIBRARY. srun needs --mpi=pmix or --mpi=pmi2",
        reached));
  }
  return transport;
} catch (const Unsupported& error) {
  if (!is_one_of_several()) throw;
  throw Unsupported(fmt::format("a launcher started several ranks, but {}", error.what()));
}

}  // namespace tarn
