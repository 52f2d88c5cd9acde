// Stands in for the other files here in a build without cuDNN.

#include "backends/cuda/libraries/libraries.hpp"

namespace tarn::cuda {
namespace {

Prepared absent() { return Declined{"Tarn was built without cuDNN"}; }

}  // namespace

Prepared cublas_product(const Site& /*site*/, const Matmul& /*op*/, bool /*has_bias*/) {
  return absent();
}
Prepared cudnn_convolution(const Site& /*site*/, const ConvolutionLayer& /*layer*/) {
  return absent();
}
Prepared cudnn_attention(const Site& /*site*/, const FusedAttention& /*op*/) { return absent(); }
int64_t tunings() { return 0; }

}  // namespace tarn::cuda
