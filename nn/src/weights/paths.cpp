#include "nn/src/weights/paths.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "core/src/text.hpp"
#include "nn/src/weights/mismatch.hpp"

namespace tarn::nn {
namespace {

using Names = std::vector<std::string>;

Names names_in(std::string_view path) {
  Names names;
  for (std::size_t start = 0; !path.empty() && start <= path.size();
       start += names.back().size() + 1)
    names.emplace_back(path.substr(start, path.find('.', start) - start));
  return names;
}

/// `rename.to` with its stars filled in, if `names` begin with `from`.
std::optional<std::string> replacement(std::span<const std::string> names, const Names& from,
                                       const std::string& to) {
  std::string filled;
  std::size_t copied = 0;
  for (std::size_t i = 0; i < from.size(); ++i) {
    const std::string& name = names[i];
    const std::size_t star = from[i].find('*');
    if (star == std::string::npos) {
      if (name != from[i]) return std::nullopt;
      continue;
    }
    if (name.size() + 1 < from[i].size() || !name.starts_with(from[i].substr(0, star)) ||
        !name.ends_with(from[i].substr(star + 1)))
      return std::nullopt;
    if (const std::size_t slot = to.find('*', copied); slot != std::string::npos) {
      filled +=
          to.substr(copied, slot - copied) + name.substr(star, name.size() + 1 - from[i].size());
      copied = slot + 1;
    }
  }
  return filled + to.substr(copied);
}

/// Replaces every match, from the left.
std::string renamed(const std::string& path, const Rename& rename) {
  constexpr std::size_t longest_path = 4096;
  const Names names = names_in(path);
  const Names from = names_in(rename.from);
  Names result;
  for (std::size_t i = 0; i < names.size();) {
    const auto text = i + from.size() <= names.size()
                          ? replacement(std::span(names).subspan(i), from, rename.to)
                          : std::nullopt;
    if (!text || !text->empty()) result.push_back(text.value_or(names[i]));
    i += text ? from.size() : 1;
  }
  std::string joined = fmt::format("{}", fmt::join(result, "."));
  if (joined.size() > std::max(path.size(), longest_path))
    throw InvalidArgument(
        fmt::format("renaming makes a path longer than the limit of {} bytes", longest_path));
  return joined;
}

StoredTensors with_paths(const StoredTensors& stored, const auto& new_path) {
  StoredTensors result;
  for (const auto& [path, tensor] : stored.tensors) {
    if (!result.tensors.emplace(new_path(path), tensor).second)
      throw InvalidArgument(fmt::format("renaming gives {} and another tensor the path {}",
                                        in_quotes(path), in_quotes(new_path(path))));
  }
  for (const auto& [alias, path] : stored.aliases) result.aliases[new_path(alias)] = new_path(path);
  return result;
}

StoredTensors renamed(const StoredTensors& stored, const std::vector<Rename>& renames) {
  return with_paths(stored, [&](std::string path) {
    for (const Rename& rename : renames) path = renamed(path, rename);
    return path;
  });
}

/// A shared tensor under those of its names that the model has.
NamedTensors with_aliases(const StoredTensors& stored, const NamedTensors& wanted) {
  NamedTensors tensors = stored.tensors;
  for (const auto& [alias, path] : stored.aliases) {
    if (!wanted.contains(alias)) continue;
    tensors.emplace(alias, stored.tensors.at(path));
    if (!wanted.contains(path)) tensors.erase(path);
  }
  return tensors;
}

/// The first name of every weight's path, with its dot, or nothing.
std::string shared_prefix(const NamedTensors& tensors) {
  std::optional<std::string> shared;
  for (const auto& [path, tensor] : tensors) {
    if (!is_floating(tensor.dtype())) continue;
    const std::string own = path.substr(0, path.find('.') + 1);
    shared = shared.value_or(own) == own ? own : "";
  }
  return shared.value_or("");
}

/// Without as much of a shared prefix as fits the model best: its own layers may share one too.
NamedTensors unwrapped(StoredTensors stored, const NamedTensors& wanted) {
  constexpr int deepest_wrapping = 16;
  NamedTensors best = with_aliases(stored, wanted);
  for (int depth = 0; depth < deepest_wrapping; ++depth) {
    const std::string prefix = shared_prefix(stored.tensors);
    if (prefix.empty() || Mismatch(wanted, best).count() == 0) break;
    // What lacks the prefix is no weight, and must not take the place of one.
    stored = with_paths(stored, [&](const std::string& path) {
      return path.starts_with(prefix) ? path.substr(prefix.size()) : "." + path;
    });
    NamedTensors inner = with_aliases(stored, wanted);
    if (Mismatch(wanted, inner).count() < Mismatch(wanted, best).count()) best = std::move(inner);
  }
  return best;
}

}  // namespace

void check(const Rename& rename) {
  const auto stars = [](const std::string& text) { return std::ranges::count(text, '*'); };
  const auto is_name = [&](const std::string& name) { return !name.empty() && stars(name) <= 1; };
  if (rename.from.empty() || !std::ranges::all_of(names_in(rename.from), is_name))
    throw InvalidArgument(in_quotes(rename.from) +
                          " must be names with dots between them, each with at most one *");
  if (stars(rename.to) > stars(rename.from))
    throw InvalidArgument(
        fmt::format("{} has more stars than {}", in_quotes(rename.to), in_quotes(rename.from)));
}

NamedTensors fitted(const StoredTensors& stored, const std::vector<Rename>& renames,
                    const NamedTensors& wanted) {
  for (const Rename& rename : renames) check(rename);
  // torch.compile puts this name into the paths, wherever it wraps a layer.
  std::vector<Rename> all{{"_orig_mod", ""}};
  all.insert(all.end(), renames.begin(), renames.end());
  NamedTensors changed = unwrapped(renamed(stored, all), wanted);
  const std::size_t faults = Mismatch(wanted, changed).count();
  if (faults == 0) return changed;
  // The model's own saved weights have its paths already.
  if (NamedTensors own = unwrapped(stored, wanted); Mismatch(wanted, own).count() < faults)
    return own;
  return changed;
}

}  // namespace tarn::nn
