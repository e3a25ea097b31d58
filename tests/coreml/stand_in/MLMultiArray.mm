// It does what Apple's header allows and a careless caller would not expect: an array that owns its memory moves it,
// and pads its rows, when it is first written to. An exception that reaches it ends the process.
#import <CoreML/CoreML.h>
#include <unwind.h>

#include <cstdlib>
#include <cstring>

#include "base/bytes.h"
#include "kernels/minifloat.h"

namespace {

NSInteger at(NSArray<NSNumber*>* numbers, NSUInteger index) { return [[numbers objectAtIndex:index] integerValue]; }
NSInteger width_of(MLMultiArrayDataType type) { return (type & 0xFF) / 8; }

NSArray<NSNumber*>* strides_for(NSArray<NSNumber*>* shape, NSInteger row_multiple) {
  NSMutableArray<NSNumber*>* strides = [NSMutableArray array];
  NSInteger stride = 1;
  for (NSUInteger axis = [shape count]; axis-- > 0; row_multiple = 1) {
    [strides insertObject:[NSNumber numberWithInteger:stride] atIndex:0];
    stride = (stride * at(shape, axis) + row_multiple - 1) / row_multiple * row_multiple;
  }
  return strides;
}

template <class Call>
void without_exceptions(const Call& call) noexcept {
  call();
}

}  // namespace

// clang gives Objective-C++ the personality of GCC's Objective-C, which catches nothing of C++. The linker sends it
// here.
extern "C" _Unwind_Reason_Code __gxx_personality_v0(int, _Unwind_Action, uint64_t, _Unwind_Exception*,
                                                    _Unwind_Context*);
extern "C" __attribute__((visibility("default"))) _Unwind_Reason_Code __wrap___gnu_objc_personality_v0(
    int version, _Unwind_Action action, uint64_t kind, _Unwind_Exception* exception, _Unwind_Context* context) {
  return __gxx_personality_v0(version, action, kind, exception, context);
}

@implementation MLMultiArray

- (NSInteger)byteSize {
  return at(_shape, 0) * at(_strides, 0) * width_of(_dataType);
}

- (instancetype)initWithShape:(NSArray<NSNumber*>*)shape
                     dataType:(MLMultiArrayDataType)dataType
                        error:(NSError**)error {
  self = [self initWithDataPointer:nullptr
                             shape:shape
                          dataType:dataType
                           strides:strides_for(shape, 1)
                       deallocator:^(void* bytes) {
                         std::free(bytes);
                       }
                             error:error];
  if (self == nil) return nil;
  _willMove = true;
  _bytes = std::calloc(static_cast<size_t>([self byteSize]), 1);
  return self;
}

- (instancetype)initWithDataPointer:(void*)dataPointer
                              shape:(NSArray<NSNumber*>*)shape
                           dataType:(MLMultiArrayDataType)dataType
                            strides:(NSArray<NSNumber*>*)strides
                        deallocator:(void (^)(void* bytes))deallocator
                              error:(NSError**)error {
  self = [super init];
  if ([shape count] == 0 || [shape count] != [strides count] || at(shape, 0) == 0) {
    if (error != nullptr) *error = [NSError errorWithDomain:@"CoreML" code:0 userInfo:nil];
    [self release];
    return nil;
  }
  _bytes = dataPointer;
  _dataType = dataType;
  _shape = [shape copy];
  _strides = [strides copy];
  _deallocator = Block_copy(deallocator);
  return self;
}

- (void)dealloc {
  if (_deallocator != nullptr) _deallocator(_bytes);
  Block_release(_deallocator);
  [_shape release];
  [_strides release];
  [super dealloc];
}

- (MLMultiArrayDataType)dataType {
  return _dataType;
}

- (NSArray<NSNumber*>*)shape {
  return _shape;
}

- (NSArray<NSNumber*>*)strides {
  return _strides;
}

- (NSNumber*)objectForKeyedSubscript:(NSArray<NSNumber*>*)key {
  const char* element = static_cast<const char*>(_bytes);
  for (NSUInteger axis = 0; axis < [key count]; ++axis)
    element += at(key, axis) * at(_strides, axis) * width_of(_dataType);
  switch (_dataType) {
    case MLMultiArrayDataTypeFloat16:
      return [NSNumber numberWithFloat:ferry::half_to_float(ferry::load<uint16_t>(element))];
    case MLMultiArrayDataTypeFloat32: return [NSNumber numberWithFloat:ferry::load<float>(element)];
    case MLMultiArrayDataTypeDouble: return [NSNumber numberWithDouble:ferry::load<double>(element)];
    default: return [NSNumber numberWithInt:ferry::load<int>(element)];
  }
}

- (void)getBytesWithHandler:(void (^)(const void* bytes, NSInteger size))handler {
  without_exceptions([&] { handler(_bytes, [self byteSize]); });
}

- (void)padRows {
  const NSInteger width = width_of(_dataType);
  const NSUInteger last = [_shape count] - 1;
  const NSInteger rows = [self byteSize] / width / at(_shape, last);
  [_strides autorelease];
  _strides = [strides_for(_shape, 64 / width) retain];
  auto* moved = static_cast<char*>(std::calloc(static_cast<size_t>([self byteSize]), 1));
  for (NSInteger row = 0, size = at(_shape, last) * width; row < rows; ++row)
    std::memcpy(moved + row * at(_strides, last - 1) * width, static_cast<char*>(_bytes) + row * size,
                static_cast<size_t>(size));
  std::free(_bytes);
  _bytes = moved;
  _willMove = false;
}

- (void)getMutableBytesWithHandler:(void (^)(void* bytes, NSInteger size, NSArray<NSNumber*>* strides))handler {
  if (_willMove && [_shape count] > 1) [self padRows];
  without_exceptions([&] { handler(_bytes, [self byteSize], _strides); });
}

@end
