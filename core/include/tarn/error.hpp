#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <utility>

namespace tarn {

/// The base of everything that Tarn throws.
class Error : public std::exception {
 public:
  explicit Error(std::string message) : message_(std::move(message)) {}

  const char* what() const noexcept override { return message_.c_str(); }

  /// Puts a file or a layer in front of the message.
  void locate(std::string_view place) {
    message_ = std::string(place) + ": " + message_;
    located_ = true;
  }
  bool located() const { return located_; }

 private:
  std::string message_;
  bool located_ = false;
};

/// The request is wrong on every backend.
class InvalidArgument : public Error {
 public:
  using Error::Error;
};

/// The request is valid, but this backend is missing or cannot run it.
class Unsupported : public Error {
 public:
  using Error::Error;
};

/// An allocation failed. The device stays usable.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// Runs `work`, and puts `place` in front of any error from it.
template <class Work>
decltype(auto) at_place(std::string_view place, Work&& work) {
  try {
    return std::forward<Work>(work)();
  } catch (Error& error) {
    error.locate(place);
    throw;
  }
}

}  // namespace tarn
