// As much of Core ML as the bridge and its tests use, for systems that lack it.
#pragma once

#import <Foundation/Foundation.h>

enum MLMultiArrayDataType : NSInteger {
  MLMultiArrayDataTypeFloat16 = 0x10010,
  MLMultiArrayDataTypeFloat32 = 0x10020,
  MLMultiArrayDataTypeDouble = 0x10040,
  MLMultiArrayDataTypeInt32 = 0x20020,
};

@interface MLMultiArray : NSObject {
  void* _bytes;
  MLMultiArrayDataType _dataType;
  NSArray<NSNumber*>* _shape;
  NSArray<NSNumber*>* _strides;
  void (^_deallocator)(void*);
  bool _willMove;
}

- (instancetype)initWithShape:(NSArray<NSNumber*>*)shape dataType:(MLMultiArrayDataType)dataType error:(NSError**)error;
- (instancetype)initWithDataPointer:(void*)dataPointer
                              shape:(NSArray<NSNumber*>*)shape
                           dataType:(MLMultiArrayDataType)dataType
                            strides:(NSArray<NSNumber*>*)strides
                        deallocator:(void (^)(void* bytes))deallocator
                              error:(NSError**)error;

- (MLMultiArrayDataType)dataType;
- (NSArray<NSNumber*>*)shape;
- (NSArray<NSNumber*>*)strides;
- (NSNumber*)objectForKeyedSubscript:(NSArray<NSNumber*>*)key;

- (void)getBytesWithHandler:(void (^)(const void* bytes, NSInteger size))handler;
- (void)getMutableBytesWithHandler:(void (^)(void* bytes, NSInteger size, NSArray<NSNumber*>* strides))handler;
@end
