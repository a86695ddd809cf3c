#pragma once

namespace anygpu {

/// The host program's test of whether its user has asked to stop, as with Ctrl-C. Null for none.
void set_interrupt_test(bool (*test)());

/// Throws if the user has. Long work calls it where it can stop. Most calls only read the clock.
void stop_if_interrupted();

}  // namespace anygpu
