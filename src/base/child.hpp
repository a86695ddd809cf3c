#pragma once

// Helper processes. Like all that differs between operating systems, this is written in system.cpp.

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

namespace anygpu {

/// One end of a connection between a process and its child, for whole messages.
class Channel {
 public:
  Channel(intptr_t input, intptr_t output, std::optional<std::chrono::milliseconds> patience);
  ~Channel();
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  /// Both fail if the other end is gone, or has been silent for longer than the patience.
  bool send(std::string_view message) const;
  std::optional<std::string> receive() const;

 private:
  friend class Child;

  bool write(std::string_view bytes) const;
  bool read(char* bytes, size_t count) const;

  intptr_t input_;
  intptr_t output_;
  std::optional<std::chrono::milliseconds> patience_;
};

/// A process that ends with this object. It prints nothing, and Ctrl-C does not reach it.
class Child {
 public:
  /// Null if the program cannot be started.
  static std::unique_ptr<Child> start(const std::filesystem::path& program,
                                      std::chrono::milliseconds patience);
  Child(intptr_t process, std::unique_ptr<Channel> channel)
      : process_(process), channel_(std::move(channel)) {}
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  const Channel& channel() const { return *channel_; }
  /// Also wakes another thread that waits on the channel.
  void kill() const;

 private:
  intptr_t process_;
  std::unique_ptr<Channel> channel_;
};

/// A child's first call. It lets go of all other files that the child was handed.
std::unique_ptr<Channel> channel_to_parent();
void wait_for_end_of_parent(int parent_id);

/// Takes one of so many seats, which all running copies of this program share, until the process
/// ends. False if all are taken. A seat is a lock on a byte of the program's file.
bool take_seat(int64_t seats);

/// Where a program of that name would be that lies beside this library.
std::filesystem::path program_beside_library(const std::string& name);

}  // namespace anygpu
