#include "backends/builtin.hpp"
#include "backends/reference/kernels.hpp"

namespace tarn::reference {
namespace {

class Reference final : public HostBackend {
 public:
  std::string description() const override { return "plain loops on Eigen, in double precision"; }

  bool is_last_resort() const override { return true; }

  Prepared prepare(const Op& op) override {
    return std::visit(Overloaded{[&](const Fill&) { return HostBackend::prepare(op); },
                                 [&](const Copy&) { return HostBackend::prepare(op); },
                                 [](const auto& other) -> Prepared {
                                   if constexpr (requires { kernel_for(other); })
                                     return kernel_for(other);
                                   return Declined{"it runs only the primitives"};
                                 }},
                      op);
  }
};

}  // namespace

std::shared_ptr<Backend> open() { return std::make_shared<Reference>(); }

}  // namespace tarn::reference
