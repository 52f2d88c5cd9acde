#include "../support/small_run.hpp"
#include "as_file.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  tarn::testing::SmallRun run;
  run.trainer.load_checkpoint(as_file(data, size));
  run.run_to(run.trainer.steps() + 1);
  return 0;
} catch (const tarn::InvalidArgument&) {
  return 0;
} catch (const tarn::nn::Diverged&) {
  return 0;
}
