#pragma once

#include "tarn/backend.hpp"

namespace tarn::reference {

Kernel kernel_for(const Pool& op);
Kernel kernel_for(const PoolBackward& op);
Kernel kernel_for(const Elementwise& op);
Kernel kernel_for(const ChannelNorm& op);
Kernel kernel_for(const AxisSoftmax& op);
Kernel kernel_for(const InnerProduct& op);
Kernel kernel_for(const Conv& op);

}  // namespace tarn::reference
