#include <CLI/CLI.hpp>
#include <tarn/nn/model_file.hpp>

#include "cli/commands.hpp"
#include "cli/exit_status.hpp"

namespace tarn::cli {
namespace {

CLI::Validator one_of(const std::vector<std::string>& choices) {
  return CLI::IsMember(choices, CLI::ignore_case);
}

void add_model_options(CLI::App& command, Options& options,
                       const std::vector<std::string>& formats) {
  command.add_option("MODEL", options.model, "A model file, in JSON")->required();
  command.add_option("--type", options.type,
                     "The layer type of a file that names none, such as one saved by Burn");
  command.add_option("--dtype", options.dtype, "The type to compute in")
      ->transform(one_of({"f32", "f64", "f16", "bf16"}));
  command.add_option("--memory-format", options.memory_format, "The layout to compute in")
      ->transform(one_of({"channels_first", "channels_last"}));
  command.add_flag("--tf32", options.allow_tf32,
                   "Let a GPU use TF32 in f32 convolutions and linear layers");
  command.add_option("--format", options.format, "How to print the table")
      ->transform(one_of(formats))
      ->capture_default_str();
  command.add_option("--depth", options.depth, "How many levels of layers the table shows")
      ->check(CLI::Range(0, std::numeric_limits<int>::max()));
  // An unset shell variable must not pass for an option that was left out.
  for (CLI::Option* option : command.get_options()) {
    option->check([](const std::string& value) { return value.empty() ? "it is empty" : ""; });
    // A list grows by repeating its option, so that MODEL may come after it.
    if (option->nonpositional()) option->allow_extra_args(false);
  }
}

CLI::App* add_summary(CLI::App& app, Options& options) {
  CLI::App* command =
      app.add_subcommand("summary", "Show a model's layers, shapes and costs, without running it");
  command->add_option(
      "--input-shape", options.input_shapes,
      "Such as 1,3,224,224, once for each input; by default the file's input_shape");
  command->add_option("--backend", options.backend, "Also name each layer's kernel on this device");
  add_model_options(*command, options, {"table", "tree", "markdown", "json"});
  return command;
}

CLI::App* add_run(CLI::App& app, Options& options) {
  CLI::App* command = app.add_subcommand("run", "Run a model on a tensor or a picture");
  command
      ->add_option("--input", options.inputs,
                   "A .npy file, or a PNG, JPEG or WebP picture; repeat it in the model's order, "
                   "or as NAME=FILE")
      ->required();
  command->add_option("--output", options.outputs, "A .npy, .png or .jpg file; repeat it likewise")
      ->required();
  command->add_option("--backend", options.backend,
                      "cpu (the default), cuda, or another that `tarn backends` lists");
  auto* weights = command->add_option("--weights", options.weights,
                                      "A safetensors file, or the index of a sharded one");
  command
      ->add_option("--random-weights", options.random_weights, "Use random weights from this seed")
      ->excludes(weights);
  command->add_option("--axes", options.axes, "The axis order of the .npy files")
      ->transform(one_of({"nchw", "nhwc"}))
      ->capture_default_str();
  command->add_option("--indices", options.indices,
                      "Write max pooling's indices to this .npy file");
  auto* training =
      command->add_flag("--training", options.training, "Use batch statistics and dropout");
  command->add_option("--seed", options.seed, "The seed of dropout")->needs(training);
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
  add_model_options(*command, options, {"table", "markdown", "json"});
  return command;
}

}  // namespace
}  // namespace tarn::cli

int main(int argc, char** argv) {
  using namespace tarn::cli;
  Options options;
  bool as_markdown = false;
  CLI::App app("Tarn: neural-network modules with fast, exact pooling.", "tarn");
  app.set_version_flag("--version", TARN_VERSION);
  app.footer(
      "Exit status: 0 done, 2 invalid input, 3 the backend is missing or cannot run it, 1 anything "
      "else.");
  app.require_subcommand(1);
  const CLI::App* summary_command = add_summary(app, options);
  const CLI::App* run_command = add_run(app, options);
  const CLI::App* backends_command =
      app.add_subcommand("backends", "List the backends, and why any is unavailable");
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
    if (backends_command->parsed()) return backends();
    std::cout << (as_markdown ? tarn::nn::layer_reference() : tarn::nn::json_schema());
  });
}
