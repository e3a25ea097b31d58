// This file only calls Core ML; the logic is in marshal.cc and load/multi_array.cc. It is compiled without ARC.
#import <CoreML/CoreML.h>

#include <exception>

#include "devices/coreml/marshal.h"
#include "tensorferry/coreml.h"
#include "tensorferry/error.h"
#include "tensorferry/text.h"

namespace ferry {
namespace {

NSArray<NSNumber*>* to_numbers(const std::vector<uint64_t>& values) {
  NSMutableArray<NSNumber*>* numbers = [NSMutableArray arrayWithCapacity:values.size()];
  for (const uint64_t value : values) [numbers addObject:[NSNumber numberWithUnsignedLongLong:value]];
  return numbers;
}

std::vector<uint64_t> from_numbers(NSArray<NSNumber*>* numbers) {
  std::vector<uint64_t> values([numbers count]);
  for (size_t i = 0; i < values.size(); ++i) values[i] = [[numbers objectAtIndex:i] unsignedLongLongValue];
  return values;
}

MultiArrayLayout layout_of(MLMultiArray* array) {
  if (array == nil) throw std::invalid_argument("the MLMultiArray is nil");
  return {dtype_of_multi_array_code([array dataType]), from_numbers([array shape]), from_numbers([array strides])};
}

// Runs `work`, and returns the exception that it throws, or null. An exception must not pass through Core ML, which may
// hold a lock while it runs a handler.
template <class Work>
std::exception_ptr failure_of(const Work& work) {
  try {
    work();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

void lend_bytes(MLMultiArray* array, const UseBytes& use) {
  std::exception_ptr failure;
  const auto handler = [&](const void* bytes, NSInteger size) {
    failure = failure_of([&] {
      use(layout_of(array), {static_cast<const std::byte*>(bytes), static_cast<size_t>(size)});
    });
  };
  [array getBytesWithHandler:^(const void* bytes, NSInteger size) {
    handler(bytes, size);
  }];
  if (failure) std::rethrow_exception(failure);
}

}  // namespace

MLMultiArray* to_ml_multi_array(const Tensor& tensor, const MultiArrayOptions& options) {
  const MultiArray parts = to_multi_array(tensor, options);
  // The deallocator block holds a copy of `owner` until the block is freed, even if the initializer fails.
  const std::shared_ptr<void> owner = parts.owner;
  NSError* error = nil;
  MLMultiArray* array =
      [[MLMultiArray alloc] initWithDataPointer:parts.data
                                          shape:to_numbers(parts.layout.shape)
                                       dataType:static_cast<MLMultiArrayDataType>(multi_array_code(parts.layout.dtype))
                                        strides:to_numbers(parts.layout.strides)
                                    deallocator:^(void* /*bytes*/) {
                                      static_cast<void>(owner.get());
                                    }
                                          error:&error];
  if (array != nil) return [array autorelease];
  const char* reason = [[error localizedDescription] UTF8String];
  throw DeviceError(
      printable("Core ML refuses tensor \"" + tensor.name() + "\": " + (reason != nullptr ? reason : "")));
}

void copy_to_ml_multi_array(const Tensor& tensor, MLMultiArray* array, const ReadOptions& options) {
  MultiArrayLayout layout = layout_of(array);
  std::exception_ptr failure;
  // Core ML may move the array to storage with other strides when it is asked for write access.
  const auto handler = [&](void* bytes, NSInteger size, NSArray<NSNumber*>* strides) {
    failure = failure_of([&] {
      layout.strides = from_numbers(strides);
      copy_to_multi_array(tensor, layout, {static_cast<std::byte*>(bytes), static_cast<size_t>(size)}, options);
    });
  };
  [array getMutableBytesWithHandler:^(void* bytes, NSInteger size, NSArray<NSNumber*>* strides) {
    handler(bytes, size, strides);
  }];
  if (failure) std::rethrow_exception(failure);
}

Tensor from_ml_multi_array(std::string name, MLMultiArray* array) {
  const MultiArrayLayout layout = layout_of(array);
  const std::shared_ptr<void> retained(static_cast<void*>([array retain]),
                                       [](void* object) { [static_cast<id>(object) release]; });
  return from_multi_array(std::move(name), layout, [retained](const UseBytes& use) {
    std::exception_ptr failure;
    @autoreleasepool {  // The engine's threads have no autorelease pool of their own.
      failure = failure_of([&] { lend_bytes(static_cast<MLMultiArray*>(retained.get()), use); });
    }
    if (failure) std::rethrow_exception(failure);
  });
}

void with_ml_multi_array(MLMultiArray* array, const std::function<void(const Array&)>& use) {
  layout_of(array);
  lend_bytes(array, [&](const MultiArrayLayout& layout, std::span<const std::byte> bytes) {
    const Tensor tensor = from_multi_array("array", layout, bytes);
    use(layout.is_dense() ? Array(layout.dtype, layout.shape, const_cast<std::byte*>(bytes.data()), nullptr)
                          : read(tensor));
  });
}

}  // namespace ferry
