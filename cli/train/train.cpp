#include <fmt/ranges.h>

#include <csignal>
#include <iostream>

#include "cli/exit_status.hpp"
#include "cli/train/batch_counters.hpp"
#include "cli/train/interrupt.hpp"
#include "cli/train/outputs.hpp"
#include "cli/train/progress.hpp"
#include "cli/train/score.hpp"
#include "core/src/files/file.hpp"
#include "core/src/files/json.hpp"
#include "nn/src/config/fields.hpp"
#include "nn/src/model_file/sections.hpp"
#include "nn/src/modules/display.hpp"
#include "nn/src/weights/paths.hpp"

namespace tarn::cli {
namespace {

/// An epoch ends with a checkpoint, unless that would take more than this share of the time.
constexpr double most_time_saving = 0.05;

class Run {
 public:
  Run(const Options& options, const TrainOptions& flags, const Ranks& ranks)
      : options_(options),
        flags_(flags),
        ranks_(ranks),
        file_(load_model(options)),
        recipe_(recipe_for(file_, flags, ranks.count())),
        device_(options.device(ranks)),
        outputs_(options, flags, ranks),
        counters_(*file_.model, recipe_.groups),
        data_(flags.data, use_for(true, {})),
        per_epoch_(data_.loader().batches_per_epoch()),
        trainer_(*file_.model, recipe_.loss_function(), recipe_.optimizer, device_,
                 with_flags(recipe_.trainer_options(per_epoch_), options, flags, ranks)),
        identity_{{"data", data_.loader().dataset().fingerprint()},
                  {"batch", std::to_string(recipe_.batch)},
                  {"shuffle", fmt::to_string(recipe_.shuffle)},
                  {"drop_last", fmt::to_string(recipe_.drop_last)},
                  {"loss", nn::described(recipe_.loss)},
                  {"augmentation", nn::described("", recipe_.augmentation.settings())},
                  {"picture", "{" + nn::json_members(file_.picture) + "}"}} {
    if (!flags.validation.data.empty())
      validation_.emplace(flags.validation, use_for(false, data_.classes()));
    require_same_run();
    // The data's own fingerprint reads only pieces of a large array.
    identity_["checksum of all values"] = data_.checksum();
    defer_interrupts();
    for (const std::string& remark : data_.remarks()) say(remark);
    flags.resume ? resume() : start();
  }

  void finish() {
    try {
      // All ranks hear of an error before rank 0 takes its time to save.
      ranks_.together([&] {
        while (history_.epochs() < recipe_.epochs) run_epoch();
      });
    } catch (const nn::Diverged& error) {
      write_curves();
      throw nn::Diverged(error.what() + ("\n" + what_is_kept()));
    } catch (const Error& error) {
      // A step that fails changes nothing, so all that was learned before it can be kept.
      const bool was_asked = dynamic_cast<const Interrupted*>(&error) != nullptr;
      // The others wait here, since a rank with a new error gives rank 0 little time to answer.
      ranks_.together([&] {
        if (!is_saving_ && (was_asked || trainer_.steps() > saved_steps_.value_or(0))) save();
        if (saved_steps_ && has_checkpoint()) say(what_is_kept() + " Go on from it with --resume.");
      });
      // Another rank may have noticed the same signal first.
      if (!was_asked && ranks_.count() > 1) stop_if_interrupted();
      throw;
    }
    if (!ranks_.is_first()) return;
    NamedTensors weights = nn::weights(*file_.model);
    counters_.add_to(weights, trainer_.steps());
    outputs_.write_weights(weights, data_.classes());
    write_curves();
    say(fmt::format("Wrote {}", printable(flags_.output)));
  }

 private:
  void say(const std::string& line) const {
    if (ranks_.is_first()) std::cout << line << '\n' << std::flush;
  }

  DataUse use_for(bool is_training, const std::vector<std::string>& classes) const {
    return {file_,       recipe_, options_, flags_.threads,
            is_training, classes, ranks_,   flags_.sync_batch_norm};
  }

  /// Each machine has its own copy of the files.
  void require_same_run() {
    if (ranks_.count() == 1) return;
    for (const auto& [name, text] : identity_) ranks_.require_same(name, text);
    ranks_.require_same("epochs", std::to_string(recipe_.epochs));
    ranks_.require_same("--resume", flags_.resume ? "given" : "not given");
    ranks_.require_same("validation data",
                        validation_ ? validation_->loader().dataset().fingerprint() : "none");
  }

  void start() {
    // The trainer gives the others these weights.
    if (!ranks_.is_first()) return;
    nn::Module& model = *file_.model;
    if (options_.dtype == "f64") model.to(DType::f64);
    const auto seed = static_cast<std::uint64_t>(recipe_.seed);
    if (options_.weights.empty()) {
      if (!nn::has_weights(model)) nn::initialize_weights(model, seed);
      return;
    }
    const NamedTensors stored = nn::read_weights(model, options_.weights, file_.checkpoint.rename);
    counters_.start_from(stored);
    const std::vector<std::string> fresh =
        in_file(options_.weights, [&] { return nn::set_for_fine_tuning(model, stored, seed); });
    if (!fresh.empty())
      say(printable(fmt::format("The head has another size than in {}, so these start afresh: {}",
                                options_.weights, fmt::join(fresh, ", "))));
  }

  void resume() {
    const std::filesystem::path& path = outputs_.checkpoint();
    if (ranks_.is_first() && !has_checkpoint())
      throw InvalidArgument(printable(path.string()) +
                            ": there is no such checkpoint; leave out --resume to start a new run");
    nn::Trainer::Notes notes = trainer_.load_checkpoint(path, identity_);
    const int64_t steps = trainer_.steps();
    in_file(path, [&] {
      history_ = History::from_json(notes["history"]);
      counters_.start_from_json(notes["batch_counters"]);
      if (history_.epochs() > steps / per_epoch_ || history_.epochs() < (steps - 1) / per_epoch_)
        throw InvalidArgument("the checkpoint is damaged: its history does not fit its steps");
      if (ceil_div(steps, per_epoch_) > recipe_.epochs)
        throw InvalidArgument(
            fmt::format("the checkpoint is of epoch {}, but the run ends after {}",
                        ceil_div(steps, per_epoch_), recipe_.epochs));
    });
    data_.loader().seek(steps);
    saved_steps_ = steps;
    say(fmt::format("Resuming after step {}", steps));
  }

  void run_epoch() {
    const int64_t epoch = history_.epochs() + 1;
    const std::string title = fmt::format("epoch {}/{}", epoch, recipe_.epochs);
    const int64_t skipped_before = trainer_.skipped_updates();
    take_steps(epoch, title);
    std::optional<Tally> scores;
    if (validation_) scores = scored(trainer_, *validation_, recipe_.loss, device_);
    const Tally tally = history_.current;
    history_.finish_epoch(trainer_.steps(), scores);
    say(fmt::format("{}: {}{}; {:.1f} s, {:.0f} samples/s", title, tally.text(),
                    scores ? "; validation " + scores->text() : "", tally.seconds,
                    tally.samples / tally.seconds));
    if (const int64_t skipped = trainer_.skipped_updates() - skipped_before; skipped > 0)
      say(fmt::format("Updates skipped because their gradients overflowed f16: {}", skipped));
    if (epoch == recipe_.epochs || save_seconds_ <= most_time_saving * since_saved_.seconds())
      save();
  }

  /// Those of the epoch that are left.
  void take_steps(int64_t epoch, const std::string& title) {
    const int64_t first = (epoch - 1) * per_epoch_;
    ProgressBar bar(title, per_epoch_,
                    static_cast<double>(recipe_.epochs - epoch) * static_cast<double>(per_epoch_));
    Stopwatch stopwatch;
    while (trainer_.steps() < first + per_epoch_) {
      stop_if_interrupted();
      const nn::Batch batch = data_.next(device_);
      history_.last_lr = trainer_.learning_rate();
      history_.current.add(trainer_.step(batch), batch, recipe_.loss, ranks_);
      history_.current.seconds += stopwatch.lap();
      bar.show(trainer_.steps() - first, history_.current);
      if (since_saved_.seconds() >= flags_.checkpoint_seconds) save();
    }
    trainer_.finish_accumulation();
  }

  void save() {
    if (!ranks_.is_first()) return;
    is_saving_ = true;
    const Stopwatch stopwatch;
    nn::Trainer::Notes notes = identity_;
    notes["history"] = history_.to_json();
    notes["batch_counters"] = counters_.to_json();
    notes[classes_key] = Json(data_.classes()).dump();
    if (const auto aside = saved_steps_ ? std::nullopt : outputs_.keep_earlier_checkpoint())
      say("An earlier run's checkpoint is now " + printable(aside->string()));
    trainer_.save_checkpoint(outputs_.checkpoint(), notes);
    saved_steps_ = trainer_.steps();
    write_curves();
    save_seconds_ = stopwatch.seconds();
    since_saved_.lap();
    is_saving_ = false;
  }

  void write_curves() const {
    const std::string& name = file_.model->name();
    if (ranks_.is_first() && !history_.rows.empty())
      outputs_.write_curves(history_, name.empty() ? options_.model : name);
  }

  bool has_checkpoint() const { return std::filesystem::is_regular_file(outputs_.checkpoint()); }

  std::string what_is_kept() const {
    if (!saved_steps_ || !has_checkpoint()) return "No checkpoint was saved.";
    return fmt::format("The checkpoint {} holds the run after step {}.",
                       printable(outputs_.checkpoint().string()), *saved_steps_);
  }

  const Options& options_;
  const TrainOptions& flags_;
  Ranks ranks_;
  nn::ModelFile file_;
  nn::Recipe recipe_;
  Device device_;
  TrainOutputs outputs_;
  BatchCounters counters_;
  Data data_;
  std::optional<Data> validation_;
  int64_t per_epoch_;
  nn::Trainer trainer_;
  /// What a run that resumes must agree with, besides the trainer's own settings.
  nn::Trainer::Notes identity_;
  History history_;

  std::optional<int64_t> saved_steps_;
  Stopwatch since_saved_;
  double save_seconds_ = 0;
  bool is_saving_ = false;
};

}  // namespace

void train(const Options& options, const TrainOptions& flags) {
  // A closed pipe must not end a long run, and a size limit gets a message.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  const Ranks ranks = Ranks::join(flags.rank_options);
  // Rank 0 hears of every rank's error, and reports it.
  if (!ranks.is_first()) std::cerr.setstate(std::ios::badbit);
  if (ranks.is_first() && ranks.count() > 1)
    std::cout << fmt::format("Training on {} ranks\n", ranks.count()) << std::flush;
  ranks.together([&] { Run(options, flags, ranks).finish(); });
}

}  // namespace tarn::cli
