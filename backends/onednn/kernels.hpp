#pragma once

#include "tarn/backend.hpp"

namespace tarn::onednn {

Prepared prepare(const Pool& op);
Prepared prepare(const PoolBackward& op);
Prepared prepare(const Elementwise& op);
Prepared prepare(const ChannelNorm& op);
Prepared prepare(const AxisSoftmax& op);
Prepared prepare(const InnerProduct& op);
Prepared prepare(const Conv& asked);

inline const Declined only_f32{"it runs f32 only"};
inline const Declined too_large{
    "it takes less than 2 GiB at a time, and this tensor cannot be split so"};

}  // namespace tarn::onednn
