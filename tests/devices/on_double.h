// Fixtures for the tests that run on the doubles of the CUDA driver and nvTIFF.
#pragma once

#include "devices/cuda/context.h"
#include "devices/cuda/gpu.h"
#include "machine.h"
#include "support.h"

namespace ferry::test {

inline constexpr Device kGpu = Device::cuda();

inline Bytes bytes_in(const Array& array) {
  const Array host = array.to({});
  return {host.bytes().begin(), host.bytes().end()};
}

// Each test starts with nothing allocated or queued on the simulated machine, and must end in the same state.
class OnDouble : public testing::Test {
 protected:
  void SetUp() override { reset(); }
  void TearDown() override { expect_clean(); }

  void reset() {
    release_device_caches();
    machine.settings = {};
    machine.log = {};
    warnings.clear();
  }

  void expect_clean() {
    release_device_caches();
    EXPECT_EQ(machine.leaks(), "");
    EXPECT_EQ(machine.pending(), 0U);
    EXPECT_EQ(machine.log.faults, std::vector<std::string>());
  }

  // Runs `job`, which checks its own result, with each of its library calls failing in turn: once with an unknown
  // error, and once as out of memory. The job must succeed or throw DeviceError, and must succeed when it is run again.
  void fail_each_call(const std::function<void()>& job, const doubles::Settings& settings = {}) {
    int thrown = 0;
    for (const int failure : {999, 2}) {
      for (int64_t call = 0; !HasFailure(); ++call) {
        reset();
        machine.settings = settings;
        std::tie(machine.settings.failing_call, machine.settings.failure) = std::pair(call, failure);
        try {
          job();
        } catch (const DeviceError&) {
          ++thrown;
          job();
        }
        release_device_caches();
        SCOPED_TRACE(testing::Message() << "call " << call << ", " << machine.log.failed_call);
        expect_clean();
        if (machine.log.failed_call.empty()) break;
      }
    }
    EXPECT_GT(thrown, 10);
  }

  // Returns the bytes that a framework would see if it copied them on `stream` right now.
  static Bytes seen_on(const cuda::Context& context, CudaStream stream, const void* address, uint64_t size) {
    Bytes bytes(size);
    context.call(context.driver().download, bytes.data(), cuda::address_of(address), size, stream);
    context.call_quietly(context.driver().wait_for_stream, stream);
    return bytes;
  }

  static bool has_kernels() { return cuda::kernel_image() != nullptr; }

  doubles::Machine& machine = doubles::Machine::get();
  std::vector<std::string> warnings;
  const WarningHandler collect = [this](const std::string& message) { warnings.push_back(message); };
};

class OnDoubleWithKernels : public OnDouble {
 protected:
  void SetUp() override {
    if (!has_kernels()) GTEST_SKIP() << "the library was built without nvcc";
    reset();
  }
};

}  // namespace ferry::test
