#include "backend/opencl/event.hpp"

#include "backend/lost.hpp"

namespace anygpu::opencl {
namespace {

cl_int status_of(cl_event event) {
  cl_int status = CL_COMPLETE;
  const cl_int asked =
      api().GetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, nullptr);
  return asked == CL_SUCCESS ? status : asked;
}

}  // namespace

void Health::watch(std::shared_ptr<_cl_event> event) {
  const std::scoped_lock lock(mutex_);
  pending_.push_back(std::move(event));
}

void Health::check(cl_int status) {
  const std::scoped_lock lock(mutex_);
  for (; failure_ == CL_SUCCESS && !pending_.empty(); pending_.pop_front()) {
    const cl_int oldest = status_of(pending_.front().get());
    if (oldest > CL_COMPLETE) break;
    failure_ = oldest;
  }
  if (failure_ == CL_SUCCESS) failure_ = status;
  if (failure_ == CL_SUCCESS) return;
  reads.drop_all();
  backend::fail_as_lost(text("OpenCL error {} ({})", failure_, status_name(failure_)));
}

Event::Event(cl_event event, std::shared_ptr<Health> health, uint64_t number,
             double nanoseconds_per_tick)
    : event_(event, Release()),
      health_(std::move(health)),
      number_(number),
      nanoseconds_per_tick_(nanoseconds_per_tick) {
  health_->watch(event_);
}

bool Event::is_done() const {
  if (backend::is_forked_child()) return true;
  const cl_int status = status_of(event_.get());
  if (status == CL_COMPLETE) health_->reads.deliver_up_to(number_);
  return status <= CL_COMPLETE;
}

void Event::wait() const {
  cl_event event = event_.get();
  health_->check(api().WaitForEvents(1, &event));
  health_->reads.deliver_up_to(number_);
}

std::pair<uint64_t, uint64_t> Event::times() const {
  const auto time = [&](cl_profiling_info which) {
    cl_ulong ticks = 0;
    check(api().GetEventProfilingInfo(event_.get(), which, sizeof ticks, &ticks, nullptr),
          "reading a kernel's time");
    return ticks;
  };
  // A double may not hold a time to the nanosecond, but it holds a duration.
  const auto nanoseconds = [&](cl_ulong ticks) {
    return static_cast<uint64_t>(static_cast<double>(ticks) * nanoseconds_per_tick_);
  };
  const cl_ulong start = time(CL_PROFILING_COMMAND_START);
  return {nanoseconds(start),
          nanoseconds(start) + nanoseconds(time(CL_PROFILING_COMMAND_END) - start)};
}

}  // namespace anygpu::opencl
