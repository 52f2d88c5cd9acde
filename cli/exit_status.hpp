#pragma once

#include <cstdio>
#include <iostream>
#include <new>
#include <sstream>
#include <tarn/error.hpp>

#include "core/src/text.hpp"

namespace tarn::cli {

inline constexpr int failure = 1;
inline constexpr int invalid_input = 2;
inline constexpr int unsupported = 3;

/// A signal asked the program to stop, and it has tidied up.
class Interrupted : public Error {
 public:
  explicit Interrupted(int signal) : Error("interrupted"), status(128 + signal) {}

  /// As a shell reports a program that the signal has ended.
  int status;
};

/// Runs `work`, prints any error, and returns the program's exit status.
int exit_status(std::string_view program, auto work) {
  const auto report = [&](const char* message, int status) {
    std::cerr << program << ": ";
    std::istringstream lines(message);
    for (std::string line; std::getline(lines, line);) std::cerr << printable(line) << '\n';
    return status;
  };
  try {
    work();
    return std::cout.flush() && std::fflush(stdout) == 0
               ? 0
               : report("cannot write to standard output", failure);
  } catch (const InvalidArgument& error) {
    return report(error.what(), invalid_input);
  } catch (const Unsupported& error) {
    return report(error.what(), unsupported);
  } catch (const Interrupted& error) {
    return report(error.what(), error.status);
  } catch (const std::bad_alloc&) {
    return report("out of host memory", failure);
  } catch (const std::exception& error) {
    return report(error.what(), failure);
  }
}

}  // namespace tarn::cli
