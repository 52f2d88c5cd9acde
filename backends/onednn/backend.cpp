#include <fmt/format.h>

#include "backends/builtin.hpp"
#include "backends/onednn/kernels.hpp"
#include "backends/onednn/primitive.hpp"

namespace tarn::onednn {
namespace {

class OneDnn final : public HostBackend {
 public:
  explicit OneDnn(std::shared_ptr<Backend> arithmetic) : arithmetic_(std::move(arithmetic)) {}

  std::string description() const override {
    const dnnl::version_t& version = *dnnl::version();
    return fmt::format("oneDNN {}.{}.{}", version.major, version.minor, version.patch);
  }

  Prepared prepare(const Op& op) override {
    try {
      return std::visit(
          [&](const auto& some) -> Prepared {
            if constexpr (requires { onednn::prepare(some); }) return onednn::prepare(some);
            if constexpr (requires { onednn::prepare(some, nullptr); })
              return onednn::prepare(some, arithmetic_.get());
            if (std::holds_alternative<FrozenConvolution>(op))
              return Declined{"it takes the layer"};
            // Its winners would come back to oneDNN in another's form.
            if (std::holds_alternative<PoolVariant>(op))
              return Declined{"it has only plain pooling"};
            return arithmetic_ != nullptr ? arithmetic_->prepare(op) : HostBackend::prepare(op);
          },
          op);
    } catch (const dnnl::error& error) {
      return Declined{error.what()};
    }
  }

 private:
  std::shared_ptr<Backend> arithmetic_;
};

}  // namespace

std::shared_ptr<Backend> open(std::shared_ptr<Backend> arithmetic) {
  return std::make_shared<OneDnn>(std::move(arithmetic));
}

}  // namespace tarn::onednn
