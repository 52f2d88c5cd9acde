#include <fmt/format.h>

#include "backends/builtin.hpp"
#include "backends/onednn/kernels.hpp"
#include "backends/onednn/primitive.hpp"

namespace tarn::onednn {
namespace {

class OneDnn final : public HostBackend {
 public:
  std::string description() const override {
    const dnnl::version_t& version = *dnnl::version();
    return fmt::format("oneDNN {}.{}.{}", version.major, version.minor, version.patch);
  }

  Prepared prepare(const Op& op) override {
    try {
      return std::visit(Overloaded{[&](const Fill&) { return HostBackend::prepare(op); },
                                   [&](const Copy&) { return HostBackend::prepare(op); },
                                   [](const auto& other) { return onednn::prepare(other); }},
                        op);
    } catch (const dnnl::error& error) {
      return Declined{error.what()};
    }
  }
};

}  // namespace

std::shared_ptr<Backend> open() { return std::make_shared<OneDnn>(); }

}  // namespace tarn::onednn
