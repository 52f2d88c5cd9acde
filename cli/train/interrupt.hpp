#pragma once

namespace tarn::cli {

/// From now on Ctrl-C, SIGTERM and a hang-up only ask the program to stop. Asking again, more than
/// a second later, ends it at once.
void defer_interrupts();

/// Throws Interrupted if one of those signals has come.
void stop_if_interrupted();

}  // namespace tarn::cli
