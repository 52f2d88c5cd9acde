#include <CLI/CLI.hpp>
#include <tarn/nn/model_file.hpp>
#include <tarn/nn/onnx.hpp>

#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "cli/train/options.hpp"

namespace tarn::cli {
namespace {

CLI::Validator one_of(const std::vector<std::string>& choices) {
  return CLI::IsMember(choices, CLI::ignore_case);
}

enum Types : std::uint8_t { only_floats, bytes_too };

/// It comes last, because it also checks the command's other options.
void add_model_options(CLI::App& command, Options& options, Types types = only_floats) {
  std::vector<std::string> dtypes{"f32", "f64", "f16", "bf16"};
  if (types == bytes_too) dtypes.insert(dtypes.end(), {"u8", "i8"});
  command.add_option("MODEL", options.model, "A model file, in JSON or ONNX")->required();
  command.add_option("--type", options.type,
                     "The layer type of a file that names none, such as one saved by Burn");
  command.add_option("--dtype", options.dtype, "The type to compute in")->transform(one_of(dtypes));
  command.add_flag("--tf32", options.allow_tf32,
                   "Let a GPU use TF32 in f32 convolutions and linear layers");
  // An unset shell variable must not pass for an option that was left out.
  for (CLI::Option* option : command.get_options()) {
    option->check([](const std::string& value) { return value.empty() ? "it is empty" : ""; });
    // A list grows by repeating its option, so that MODEL may come after it.
    if (option->nonpositional()) option->allow_extra_args(false);
  }
}

void add_table_options(CLI::App& command, Options& options,
                       const std::vector<std::string>& formats) {
  command.add_option("--memory-format", options.memory_format, "The layout to compute in")
      ->transform(one_of({"channels_first", "channels_last"}));
  command.add_option("--format", options.format, "How to print the table")
      ->transform(one_of(formats))
      ->capture_default_str();
  command.add_option("--depth", options.depth, "How many levels of layers the table shows")
      ->check(CLI::Range(0, std::numeric_limits<int>::max()));
}

void add_picture_options(CLI::App& command, Options& options) {
  using enum nn::PictureSettings::Interpolation;
  const auto add = [&](const char* name, auto& value, const char* about) {
    return command.add_option(name, value, about)->delimiter(',')->group("Preparing pictures");
  };
  const auto sides = [](Shape& shape) -> std::vector<int64_t>& { return shape; };
  add("--resize", sides(options.picture.resize),
      "The shorter side, or the height and width, such as 224,224");
  add("--crop", sides(options.picture.crop),
      "The centre to keep: one side, or the height and width");
  add("--mean", options.picture.mean,
      "Is subtracted from values in 0..1, such as 0.485,0.456,0.406");
  add("--std", options.picture.std, "Then divides them");
  const std::map<std::string, nn::PictureSettings::Interpolation> names{
      {"bilinear", bilinear}, {"bicubic", bicubic}, {"nearest", nearest}};
  add("--interpolation", options.interpolation, "By default bilinear")
      ->transform(CLI::CheckedTransformer(names, CLI::ignore_case)
                      .description("{bilinear,bicubic,nearest}"));
}

void add_input_options(CLI::App& command, Options& options) {
  add_picture_options(command, options);
  command.add_option("--backend", options.backend,
                     "cpu (the default), cuda, or another that `tarn backends` lists");
  command.add_option("--axes", options.axes, "The axis order of the .npy files")
      ->transform(one_of({"nchw", "nhwc"}))
      ->capture_default_str();
}

CLI::App* add_summary(CLI::App& app, Options& options) {
  CLI::App* command =
      app.add_subcommand("summary", "Show a model's layers, shapes and costs, without running it");
  command->add_option(
      "--input-shape", options.input_shapes,
      "Such as 1,3,224,224, once for each input; by default the file's input_shape");
  command->add_option("--backend", options.backend, "Also name each layer's kernel on this device");
  add_table_options(*command, options, {"table", "tree", "markdown", "json"});
  add_model_options(*command, options, bytes_too);
  return command;
}

CLI::App* add_run(CLI::App& app, Options& options) {
  CLI::App* command = app.add_subcommand("run", "Run a model on a tensor or a picture");
  command->add_option(
      "--input", options.inputs,
      "A .npy file, or a PNG, JPEG or WebP picture; repeat it in the model's order, "
      "or as NAME=FILE");
  command->add_option("--output", options.outputs, "A .npy, .png or .jpg file; repeat it likewise")
      ->required();
  add_input_options(*command, options);
  auto* weights = command->add_option("--weights", options.weights,
                                      "A safetensors file, or the index of a sharded one");
  command
      ->add_option("--random-weights", options.random_weights, "Use random weights from this seed")
      ->excludes(weights);
  command->add_option("--indices", options.indices,
                      "Write max or min pooling's indices to this .npy file");
  auto* training =
      command->add_flag("--training", options.training, "Use batch statistics and dropout");
  command->add_option("--seed", options.seed, "The seed of dropout and fractional pooling")
      ->needs(training);
  auto* dy = command->add_option("--grad-output", options.grad_outputs,
                                 "Read an output's gradient from this .npy file");
  command
      ->add_option("--grad-input", options.grad_inputs,
                   "Write an input's gradient to this .npy file")
      ->needs(dy);
  command
      ->add_option("--grad-weights", options.grad_weights,
                   "Write the parameters' gradients to this safetensors file")
      ->needs(dy);
  command->add_flag("--profile", options.profile,
                    "Print the table, with each layer's kernel and measured time");
  add_table_options(*command, options, {"table", "markdown", "json"});
  add_model_options(*command, options, bytes_too);
  return command;
}

void add_data_options(CLI::App& command, Options& options, TrainOptions& flags) {
  command
      .add_option("--data", flags.data.data,
                  "A .npy or IDX file for each input, or a folder with a folder of pictures for "
                  "each class")
      ->required();
  command.add_option("--labels", flags.data.labels, "A .npy or IDX file for each output");
  command.add_option("--batch", flags.batch, "The samples in one step; by default 32");
  command.add_option("--threads", flags.threads, "How many prepare data; by default one a core")
      ->check(CLI::Range(1, 1024));
  add_input_options(command, options);
}

void add_recipe_options(CLI::App& command, TrainOptions& flags) {
  const auto add = [&](const char* name, auto& value, const char* about) {
    return command.add_option(name, value, about)->group("Instead of the model file's recipe");
  };
  add("--epochs", flags.epochs, "How often to go through the data; by default once");
  add("--optimizer", flags.optimizer, "By default adamw")
      ->transform(one_of({"sgd", "adam", "adamw"}));
  add("--lr", flags.lr, "The learning rate; by default 0.001");
  add("--momentum", flags.momentum, "SGD's momentum, or Adam's first beta");
  add("--weight-decay", flags.weight_decay, "By default 0.01 for adamw, and otherwise 0");
  add("--clip-norm", flags.clip_norm, "The largest norm of all gradients together");
  add("--freeze", flags.frozen,
      "A layer or a parameter that stays as it is; * stands for any text");
  add("--accumulate", flags.accumulate, "The steps that make one update");
  const std::string heading =
      add("--seed", flags.seed, "Of the first weights, the order, augmentation and dropout")
          ->get_group();
  command.add_flag("--no-shuffle", flags.no_shuffle, "Keep the data's order")->group(heading);
  command.add_flag("--drop-last", flags.drop_last, "Leave out a short last batch")->group(heading);
}

CLI::App* add_train(CLI::App& app, Options& options, TrainOptions& flags) {
  CLI::App* command = app.add_subcommand("train", "Train or fine-tune a model");
  add_data_options(*command, options, flags);
  auto* validation =
      command->add_option("--val-data", flags.validation.data, "Data to score after each epoch");
  command->add_option("--val-labels", flags.validation.labels, "Its labels")->needs(validation);
  command->add_option("--weights", options.weights,
                      "Weights to start from, whose head may have another size");
  command->add_option("--output", flags.output, "The safetensors file for the final weights")
      ->required();
  command->add_option("--checkpoint", flags.checkpoint,
                      "Where to save the run; by default the output's path and .checkpoint");
  command
      ->add_option("--checkpoint-every", flags.checkpoint_seconds,
                   "The seconds after which it is also saved within an epoch")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  command->add_flag("--resume", flags.resume, "Go on from the checkpoint");
  command->add_option("--log", flags.log, "Write each epoch's figures to this CSV file");
  command->add_option("--plot", flags.plot, "Draw them in this SVG file");
  command->add_flag("--nondeterministic", flags.nondeterministic,
                    "Let a GPU use kernels whose results differ from run to run");
  command->add_flag("--sync-batch-norm", flags.sync_batch_norm,
                    "Under mpirun or srun, take batch norm's statistics from all ranks");
  command
      ->add_option("--rank-timeout", flags.rank_options.timeout_seconds,
                   "The seconds after which a rank that waits for the others ends the job")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  add_recipe_options(*command, flags);
  add_model_options(*command, options);
  return command;
}

CLI::App* add_score(CLI::App& app, Options& options, TrainOptions& flags) {
  CLI::App* command = app.add_subcommand("score", "Print a trained model's loss and accuracy");
  add_data_options(*command, options, flags);
  command->add_option("--weights", options.weights,
                      "A safetensors file, or a checkpoint; an ONNX model can do without");
  add_model_options(*command, options);
  return command;
}

}  // namespace

int run_command_line(int argc, const char* const* argv) {
  Options options;
  TrainOptions flags;
  bool as_markdown = false;
  CLI::App app("Tarn: neural-network modules with fast, exact pooling.", "tarn");
  app.set_version_flag("--version", TARN_VERSION);
  app.footer(
      "Exit status: 0 done, 2 invalid input, 3 the backend is missing or cannot run it, 1 anything "
      "else.");
  app.require_subcommand(1);
  const CLI::App* summary_command = add_summary(app, options);
  const CLI::App* run_command = add_run(app, options);
  const CLI::App* train_command = add_train(app, options, flags);
  const CLI::App* score_command = add_score(app, options, flags);
  const CLI::App* backends_command =
      app.add_subcommand("backends", "List the backends, and why any is unavailable");
  const CLI::App* operators_command =
      app.add_subcommand("operators", "List the ONNX operators that Tarn imports");
  app.add_subcommand("schema", "Print the JSON Schema of model files")
      ->add_flag("--markdown", as_markdown, "Print the layers' settings as tables instead");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : invalid_input;
  }
  return exit_status("tarn", [&] {
    if (summary_command->parsed()) return summary(options);
    if (run_command->parsed()) return run(options);
    if (train_command->parsed()) return train(options, flags);
    if (score_command->parsed()) return score(options, flags);
    if (backends_command->parsed()) return backends();
    std::cout << (operators_command->parsed() ? tarn::nn::onnx_reference()
                  : as_markdown               ? tarn::nn::layer_reference()
                                              : tarn::nn::json_schema());
  });
}

}  // namespace tarn::cli
