/// What the library throws. Besides the classes here:
///
///   std::system_error      the operating system refused (no such file, disk full)
///   std::invalid_argument  the call is wrong, whatever the input holds
///   std::out_of_range      there is no tensor or key of that name
///
/// Every message is safe to print: control characters that come from a file are escaped.
#pragma once

#include <stdexcept>
#include <string>

namespace ferry {

/// The job cannot be done with this input.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The input is damaged, or is not a file of tensors.
class FormatError : public Error {
 public:
  using Error::Error;
};

/// The input ends before its header says that it should.
class TruncatedError : public FormatError {
 public:
  using FormatError::FormatError;
};

/// The input is valid, but tensorferry or the target format cannot handle it.
class UnsupportedError : public Error {
 public:
  using Error::Error;
};

/// The job could be done, but its result would hold or compute something other than its source does. The option
/// `allow_inexact` turns each such refusal into a warning that says what differs.
class InexactError : public UnsupportedError {
 public:
  using UnsupportedError::UnsupportedError;
};

/// The input exceeds one of the `Limits`. The message names the limit and how to raise it.
class LimitError : public Error {
 public:
  using Error::Error;
};

/// A server refused, cannot be reached or keeps failing, or its file changed while it was being read.
class RemoteError : public Error {
 public:
  explicit RemoteError(const std::string& message, int status = 0) : Error(message), status_(status) {}

  /// The HTTP status with which the server refused the request, or 0 for any other fault.
  int status() const { return status_; }

 private:
  int status_;
};

/// A device or its driver is absent or has failed, or its memory is out of reach.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// A device's memory, or the pinned memory that feeds it, is full. The call may succeed once memory is freed.
class DeviceMemoryError : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

}  // namespace ferry
