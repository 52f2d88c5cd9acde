#include "cli/commands.hpp"
#include "nn/src/model_file/pictures.hpp"

namespace tarn::cli {

nn::ModelFile load_model(const Options& options) {
  nn::check(options.picture);
  nn::ModelFile file = nn::ModelFile::load(options.model, options.type);
  const auto take = [&](auto member) {
    if (!(options.picture.*member).empty()) file.picture.*member = options.picture.*member;
  };
  take(&nn::PictureSettings::resize);
  take(&nn::PictureSettings::crop);
  take(&nn::PictureSettings::mean);
  take(&nn::PictureSettings::std);
  file.picture.interpolation = options.interpolation.value_or(file.picture.interpolation);
  file.picture.arrays |= options.picture != nn::PictureSettings();
  return file;
}

}  // namespace tarn::cli
