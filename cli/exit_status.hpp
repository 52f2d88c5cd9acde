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
  } catch (const std::bad_alloc&) {
    return report("out of host memory", failure);
  } catch (const std::exception& error) {
    return report(error.what(), failure);
  }
}

}  // namespace tarn::cli
