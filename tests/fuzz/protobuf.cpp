// The options that come with a program.

#include "base/protobuf.hpp"

#include "fuzz.hpp"

void anygpu::read_outside_bytes(std::string_view bytes) {
  Message message(bytes);
  for (const int field : {3, 9, 3}) {
    message.integers(1);
    message.integer(4);
    message = message.message(field);
  }
}
