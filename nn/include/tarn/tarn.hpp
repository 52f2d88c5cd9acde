#pragma once

// Everything but the opt-in headers in tarn/interop/.

#include "tarn/autodiff.hpp"
#include "tarn/files.hpp"
#include "tarn/nn/activations.hpp"
#include "tarn/nn/attention.hpp"
#include "tarn/nn/compile.hpp"
#include "tarn/nn/containers.hpp"
#include "tarn/nn/data.hpp"
#include "tarn/nn/functions.hpp"
#include "tarn/nn/gradients.hpp"
#include "tarn/nn/layers.hpp"
#include "tarn/nn/losses.hpp"
#include "tarn/nn/model_file.hpp"
#include "tarn/nn/onnx.hpp"
#include "tarn/nn/pool.hpp"
#include "tarn/nn/resizing.hpp"
#include "tarn/nn/summary.hpp"
#include "tarn/nn/tensor_layers.hpp"
#include "tarn/nn/trainer.hpp"
#include "tarn/nn/weights.hpp"
#include "tarn/plan.hpp"
