// Files from an earlier release must load, and give the results that it gave.
//
// In tests/data/release_0.1, NAME.json is a model file for release 0.1.0 (commit 51b8303). That
// release wrote the others: NAME.saved.json with `ModelFile::save`, NAME.safetensors with
// `save_weights`, and NAME.y.npy with `tarn run` on NAME.x.npy. The two models have all its layers.

#include <tarn/tarn.hpp>

#include "support/testing.hpp"

using namespace tarn;
using namespace tarn::testing;

TEST_SUITE("releases") {
  TEST_CASE("model files and weights of release 0.1 give the same results") {
    for (const std::string name : {"network", "pooling"}) {
      const std::string stem = "tests/data/release_0.1/" + name;
      const Tensor x = load_npy(stem + ".x.npy").to(device());
      const Tensor expected = load_npy(stem + ".y.npy");
      for (const std::string& path : {stem + ".json", stem + ".saved.json"}) {
        CAPTURE(path);
        nn::ModelFile file = nn::ModelFile::load(path);
        file.load_weights(stem + ".safetensors");
        file.model->to(device());
        CHECK(file.input_shape == x.shape());
        CHECK(distance(file.model->forward(x), expected) < 1e-5);
        CHECK(distance(nn::compile(*file.model, device()).forward(x), expected) < 1e-5);
      }
    }
  }
}
