#pragma once

#include "tarn/backend.hpp"

namespace tarn::reference {

Kernel kernel_for(const Pool& op);
Prepared kernel_for(const PoolVariant& op);
Kernel kernel_for(const PoolBackward& op);
Kernel kernel_for(const Fused& op);
Kernel kernel_for(const Matmul& op);
Kernel kernel_for(const Convolution& op);
Kernel kernel_for(const Gather& op);
Kernel kernel_for(const ScatterAdd& op);
Kernel kernel_for(const Put& op);

}  // namespace tarn::reference
