/// tensorferry's C API. This header is C99 and C++, and is the reference; docs/c.md has recipes.
///
///     cc app.c $(pkg-config --cflags --libs tensorferry)
///
/// These rules hold for every function, unless its comment says otherwise.
///
/// Errors. A function that can fail returns a ferry_status, and its last argument is a `ferry_error**`. If that is not
/// null, it receives null after a success, and after a failure a new error, which the caller frees. No error is kept
/// for a thread, so a caller may change threads between any two calls. After a failure, each output is null or 0, and
/// the contents of a caller's buffer are unspecified. The library never prints, exits or lets an exception out.
///
/// Arguments. A null pointer, a handle of the wrong type and an index out of bounds give FERRY_ERROR_ARGUMENT. A
/// function that returns no status gives 0 or "" for them. Options may be null, and so may a pointer to 0 items. The
/// library copies what it keeps of an argument, except memory that is lent with a `ferry_release`.
///
/// Ownership. The caller owns each handle that it receives, and frees it once. Handles may be freed in any order and on
/// any thread: a tensor outlives its archive, and keeps its file open. Freeing null does nothing. A `char*` or `void*`
/// that is an output belongs to the caller too, and goes to `ferry_free`. A `const` pointer that is an output, or a
/// member of one, belongs to the handle that it came from, and is valid until that handle is changed or freed.
///
/// Threads. Any number of threads may pass a handle at once as `const`. A call that takes it without `const` must be
/// the only one that uses it.
///
/// Text is UTF-8, on Windows too. A name, a key or a string value may hold any bytes, NUL included, so it has a length.
/// As an input, it needs no terminator, unless its length is FERRY_NUL_TERMINATED. As an output, it has one. All other
/// texts, such as paths, end at a NUL.
///
/// Structs grow at their end. Zero a struct, and then set its `struct_size` to its sizeof, for an output too. Zero
/// gives each member its default. So a program runs with any later library, and with an earlier one if it sets nothing
/// that is new; if it does, the call gives FERRY_ERROR_UNSUPPORTED. In an output, the library lowers `struct_size` to
/// the number of bytes that it knows, and zeroes the rest.
///
/// Callbacks must return: no longjmp, panic or pthread_exit may leave them. A C++ exception from one ends the call with
/// FERRY_ERROR_CALLBACK, or is dropped if the callback frees something. A pointer that a callback receives is valid
/// only until it returns. A callback may call the library, but must not use or free what the running call works on.
///
/// Once it has opened a URL, the library may have a thread of its own, so a program must not unload it.
#ifndef TENSORFERRY_C_H
#define TENSORFERRY_C_H

#include <stdint.h>

#if !defined(FERRY_BUILDING_C_API)
#define FERRY_API
#elif defined(_WIN32)
#define FERRY_API __declspec(dllexport)
#else
#define FERRY_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

// ---- Basics ---------------------------------------------------------------------------------------------------------

/// Returns the library's version, such as "0.1.0". The text is static.
FERRY_API const char* ferry_version(void);

/// Frees a text or a block of bytes that the library returned.
FERRY_API void ferry_free(void* memory);

/// Returns the number of CUDA devices, or 0 if there is no driver.
FERRY_API int32_t ferry_cuda_device_count(void);

/// The length of a name that ends at its first NUL.
enum { FERRY_NUL_TERMINATED = -1 };

/// Ends a loan to the library. It runs exactly once, on any thread: when the last handle that needs the loan is freed,
/// or before the lending call returns if that fails. It may be null, and the loan must last as long all the same.
/// The library cannot find one in a struct whose `struct_size` is wrong.
typedef void (*ferry_release)(void* user_data);

/// These three run only on the thread that called the library, and only during that call. Each may be null.
/// A warning is one printable line.
typedef void (*ferry_on_warning)(void* user_data, const char* message);
/// Progress counts bytes of tensor data. It is reported about every 50 ms, and at the end.
typedef void (*ferry_on_progress)(void* user_data, uint64_t done, uint64_t total);
/// Runs often while headers are parsed, and whenever progress is due. Any result but 0 ends the call with
/// FERRY_ERROR_CANCELLED.
typedef int32_t (*ferry_should_cancel)(void* user_data);

// ---- Errors ---------------------------------------------------------------------------------------------------------

/// One of the constants below. Later releases may add more, so treat any value but FERRY_OK as a failure.
typedef int32_t ferry_status;
enum {
  FERRY_OK = 0,
  /// The job cannot be done with this input, for a reason that has no status of its own.
  FERRY_ERROR_FAILED = 1,
  /// The call is wrong, whatever the input holds.
  FERRY_ERROR_ARGUMENT = 2,
  /// There is no tensor, key or attachment of that name.
  FERRY_ERROR_NOT_FOUND = 3,
  /// The operating system refused: no such file, or a full disk. `ferry_error_code` gives errno.
  FERRY_ERROR_SYSTEM = 4,
  FERRY_ERROR_MEMORY = 5,
  /// The input is damaged, is not a file of tensors, or has a value of another type than the one asked for.
  FERRY_ERROR_FORMAT = 6,
  /// The input ends before its header says that it should.
  FERRY_ERROR_TRUNCATED = 7,
  /// The input is valid, but this library or the target format cannot handle it.
  FERRY_ERROR_UNSUPPORTED = 8,
  /// The result would hold or compute something other than its source does, and that has not been allowed.
  FERRY_ERROR_INEXACT = 9,
  /// The input exceeds a limit of ferry_open_options.
  FERRY_ERROR_LIMIT = 10,
  /// A server refused or cannot be reached. `ferry_error_code` gives the HTTP status of a refusal.
  FERRY_ERROR_REMOTE = 11,
  /// A device or its driver is absent or has failed.
  FERRY_ERROR_DEVICE = 12,
  /// A device's memory is full. The call may succeed once memory is freed.
  FERRY_ERROR_DEVICE_MEMORY = 13,
  FERRY_ERROR_CANCELLED = 14,
  /// One of the caller's callbacks failed. `ferry_error_code` gives what it returned.
  FERRY_ERROR_CALLBACK = 15,
  /// The library has a bug.
  FERRY_ERROR_INTERNAL = 16
};

/// Returns a static text such as "FERRY_ERROR_FORMAT", or "" for a number that is no status.
FERRY_API const char* ferry_status_name(ferry_status status);

typedef struct ferry_error ferry_error;

FERRY_API ferry_status ferry_error_status(const ferry_error* error);
/// The message is safe to print: control characters that come from a file are escaped.
FERRY_API const char* ferry_error_message(const ferry_error* error);
/// Returns the number that the status describes, or 0 if there is none.
FERRY_API int32_t ferry_error_code(const ferry_error* error);
FERRY_API void ferry_error_free(ferry_error* error);

/// Gives a copy of a name or a string from a file that is safe to print, with escapes as in the messages.
FERRY_API ferry_status ferry_printable(const char* text, int64_t length, char** printable, ferry_error** error);

// ---- Encodings ------------------------------------------------------------------------------------------------------

/// An encoding says how values are stored, and is given by its name, in any case. It is a dtype, such as "f32", "bf16",
/// "f8_e4m3", "i64" or "bool", or a block type, such as "q4_k". Values are little-endian. The texts here are static.
typedef struct ferry_encoding_info {
  uint64_t struct_size;
  const char* name;
  /// The dtype of the values. A block type decodes to "f32".
  const char* dtype;
  uint32_t block_values;
  uint32_t block_bytes;
  /// The value of ggml's `enum ggml_type`, or -1 if ggml has no such type.
  int32_t ggml_type;
  int32_t is_quantized;
} ferry_encoding_info;

FERRY_API ferry_status ferry_encoding_get_info(const char* encoding, ferry_encoding_info* info, ferry_error** error);

/// Gives the size of `count` values. They must fill whole blocks, except in "nuq" and "sbs_i8".
FERRY_API ferry_status ferry_encoding_nbytes(const char* encoding, uint64_t count, uint64_t* nbytes,
                                             ferry_error** error);

// ---- Opening --------------------------------------------------------------------------------------------------------

/// The tensors, metadata and attachments of a file, a folder or a set of shards.
typedef struct ferry_archive ferry_archive;

enum {
  /// Lists a quantized checkpoint's codes and scales, in place of the weights that are decoded from them.
  FERRY_OPEN_PARTS = 1,
  /// Says that every tensor will be read. A remote file's data then starts to arrive with its header.
  FERRY_OPEN_READS_ALL = 2,
  /// Opens a source whose values or metadata may come out wrong, with a warning in place of FERRY_ERROR_INEXACT.
  FERRY_OPEN_ALLOW_INEXACT = 4,
  /// Reads of the archive's tensors skip their checksums.
  FERRY_OPEN_NO_VERIFY = 8
};

typedef struct ferry_open_options {
  uint64_t struct_size;
  /// Any of FERRY_OPEN_*, joined with |.
  uint64_t flags;
  /// A JSON object whose keys replace those of a quantized checkpoint's "quantization_config".
  const char* quantization_config;

  /// The limits on an untrusted file. Bytes of a JSON or NPY header, a config or a zip directory: 100 MB by default.
  uint64_t max_header_size;
  /// Bytes of a GGUF's metadata or of a pickle: 1 GiB by default.
  uint64_t max_metadata_size;
  /// 10,000,000 by default.
  uint64_t max_tensors;
  /// The depth of nested arrays and objects: 256 by default.
  uint64_t max_nesting;
  /// Data that expands to over 4 GiB may be at most this many times its stored size: 10,000 by default.
  uint64_t max_expansion;

  void* user_data;
  ferry_on_warning on_warning;
  ferry_should_cancel should_cancel;
} ferry_open_options;

/// Opens a file, a Hugging Face folder, a Core ML package, a shard index or the first file of a split GGUF. `path` may
/// also be "http(s)://...", "s3://bucket/key", "hf://org/repo[@revision][/file]" or "ollama:name[:tag]". The format is
/// told from the bytes, and only headers are read.
FERRY_API ferry_status ferry_open(const char* path, const ferry_open_options* options, ferry_archive** archive,
                                  ferry_error** error);

/// Opens a single file in memory, without a copy. The bytes must stay valid and unchanged until `release` runs.
FERRY_API ferry_status ferry_open_memory(const void* bytes, uint64_t size, ferry_release release, void* user_data,
                                         const ferry_open_options* options, ferry_archive** archive,
                                         ferry_error** error);

enum {
  /// Lets several threads be in `read` at once.
  FERRY_READER_CONCURRENT = 1
};

/// A file whose bytes the caller supplies.
typedef struct ferry_reader {
  uint64_t struct_size;
  /// 0 or FERRY_READER_CONCURRENT.
  uint64_t flags;
  /// The name that messages give the file. It may be null.
  const char* name;
  uint64_t size;
  void* user_data;
  /// Fills all of `buffer` and returns 0, or fails with any other number. The range lies inside the file. Calls come
  /// from any thread, the library's own too, but one at a time unless the flag allows more.
  int32_t (*read)(void* user_data, uint64_t offset, void* buffer, uint64_t size);
  ferry_release release;
} ferry_reader;

/// Opens a single file through callbacks, which are lent until `reader->release` runs.
FERRY_API ferry_status ferry_open_reader(const ferry_reader* reader, const ferry_open_options* options,
                                         ferry_archive** archive, ferry_error** error);

FERRY_API void ferry_archive_free(ferry_archive* archive);

// ---- Listing --------------------------------------------------------------------------------------------------------

/// A name, a shape, an encoding and a way to get the values. It never changes, and reads no value until it is asked to.
typedef struct ferry_tensor ferry_tensor;

/// Returns "gguf", "safetensors", "npz", "npy", "pytorch", "sbs", "coreml" or "tiff", or "" for a new archive.
FERRY_API const char* ferry_archive_format(const ferry_archive* archive);

/// Gives what `tensorferry inspect --json` prints.
FERRY_API ferry_status ferry_archive_to_json(const ferry_archive* archive, char** json, ferry_error** error);

/// The tensors are in file order.
FERRY_API uint64_t ferry_archive_tensor_count(const ferry_archive* archive);
FERRY_API ferry_status ferry_archive_tensor_at(const ferry_archive* archive, uint64_t index, ferry_tensor** tensor,
                                               ferry_error** error);
/// The message for FERRY_ERROR_NOT_FOUND suggests the nearest name, which takes a look at every name. With a null
/// `error` that work is saved, here and in the searches for a key.
FERRY_API ferry_status ferry_archive_find_tensor(const ferry_archive* archive, const char* name, int64_t name_length,
                                                 ferry_tensor** tensor, ferry_error** error);

typedef struct ferry_tensor_info {
  uint64_t struct_size;
  const char* name;
  int64_t name_length;
  /// Besides the encodings above, this may be a scheme that stores a weight in several parts, such as "gptq". Such a
  /// weight can be read only as a dtype. A tensor whose encoding is "unknown" cannot be read, and its `dtype` is "".
  const char* encoding;
  const char* dtype;
  /// The dimensions, outermost first in every format, which is the reverse of ggml's `ne`. A scalar has none.
  const uint64_t* shape;
  uint64_t rank;
  /// The number of elements.
  uint64_t count;
  /// Their size in the tensor's encoding, before any compression by the container.
  uint64_t nbytes;
  /// If the tensor's bytes lie in a file as one row-major, little-endian and uncompressed run, the path or URL of that
  /// file or shard, and where the run starts. Otherwise "" and -1.
  const char* file;
  int64_t file_offset;
  /// The value of ggml's `enum ggml_type`, or -1 if ggml has no such type.
  int32_t ggml_type;
  /// The factor by which the caller must multiply values that it reads as stored. It is 1 except in SBS files. A read
  /// that names a dtype applies it, even if that is the name in `encoding`.
  float scale;
} ferry_tensor_info;

FERRY_API ferry_status ferry_tensor_get_info(const ferry_tensor* tensor, ferry_tensor_info* info, ferry_error** error);
FERRY_API void ferry_tensor_free(ferry_tensor* tensor);

/// Something in a file that is not among its tensors, such as an array of strings in an NPZ.
typedef struct ferry_skipped_info {
  uint64_t struct_size;
  const char* name;
  int64_t name_length;
  const char* reason;
  /// 1 if a conversion would lose values with this item, and so is refused unless its settings leave the item out.
  int64_t holds_values;
} ferry_skipped_info;

FERRY_API uint64_t ferry_archive_skipped_count(const ferry_archive* archive);
FERRY_API ferry_status ferry_archive_skipped_at(const ferry_archive* archive, uint64_t index, ferry_skipped_info* info,
                                                ferry_error** error);

/// Attachments are the files that travel with the weights in a folder. Their names are paths such as "config.json".
FERRY_API uint64_t ferry_archive_attachment_count(const ferry_archive* archive);
FERRY_API ferry_status ferry_archive_attachment_at(const ferry_archive* archive, uint64_t index, const char** name,
                                                   ferry_error** error);
/// Gives the file's contents, followed by a NUL that `size` does not count.
FERRY_API ferry_status ferry_archive_read_attachment(const ferry_archive* archive, const char* name, char** contents,
                                                     uint64_t* size, ferry_error** error);

// ---- Metadata -------------------------------------------------------------------------------------------------------

/// Each of these gives the value of a key that holds a single number, bool or string. An integer of any width converts
/// if it fits, and any number converts to a double. Anything else, an array too, gives FERRY_ERROR_FORMAT.
FERRY_API ferry_status ferry_archive_get_int(const ferry_archive* archive, const char* key, int64_t key_length,
                                             int64_t* number, ferry_error** error);
FERRY_API ferry_status ferry_archive_get_uint(const ferry_archive* archive, const char* key, int64_t key_length,
                                              uint64_t* number, ferry_error** error);
FERRY_API ferry_status ferry_archive_get_double(const ferry_archive* archive, const char* key, int64_t key_length,
                                                double* number, ferry_error** error);
FERRY_API ferry_status ferry_archive_get_bool(const ferry_archive* archive, const char* key, int64_t key_length,
                                              int32_t* truth, ferry_error** error);
/// `length` may be null.
FERRY_API ferry_status ferry_archive_get_string(const ferry_archive* archive, const char* key, int64_t key_length,
                                                const char** text, int64_t* length, ferry_error** error);

/// A metadata value of any type. It never changes, and shares its contents with its archive.
typedef struct ferry_value ferry_value;

/// The keys are in file order. `key_length` and `value` may be null.
FERRY_API uint64_t ferry_archive_key_count(const ferry_archive* archive);
FERRY_API ferry_status ferry_archive_key_at(const ferry_archive* archive, uint64_t index, const char** key,
                                            int64_t* key_length, ferry_value** value, ferry_error** error);
FERRY_API ferry_status ferry_archive_find_value(const ferry_archive* archive, const char* key, int64_t key_length,
                                                ferry_value** value, ferry_error** error);

/// The types of values have GGUF's numbers.
typedef int32_t ferry_type;
enum {
  FERRY_TYPE_U8 = 0,
  FERRY_TYPE_I8 = 1,
  FERRY_TYPE_U16 = 2,
  FERRY_TYPE_I16 = 3,
  FERRY_TYPE_U32 = 4,
  FERRY_TYPE_I32 = 5,
  FERRY_TYPE_F32 = 6,
  FERRY_TYPE_BOOL = 7,
  FERRY_TYPE_STRING = 8,
  FERRY_TYPE_ARRAY = 9,
  FERRY_TYPE_U64 = 10,
  FERRY_TYPE_I64 = 11,
  FERRY_TYPE_F64 = 12
};

/// A value that is not an array has one item, which is itself.
typedef struct ferry_value_info {
  uint64_t struct_size;
  int32_t is_array;
  /// The type of each item. It is FERRY_TYPE_ARRAY only in an array of arrays.
  ferry_type item_type;
  uint64_t count;
  /// Numbers lie here as a C array of their type, and bools as a byte each. It is null for strings and arrays, and may
  /// be null if `count` is 0.
  const void* items;
} ferry_value_info;

FERRY_API ferry_status ferry_value_get_info(const ferry_value* value, ferry_value_info* info, ferry_error** error);

/// These two copy nothing but an array of bools. An item of another type gives FERRY_ERROR_FORMAT. `length` may be
/// null.
FERRY_API ferry_status ferry_value_string_at(const ferry_value* value, uint64_t index, const char** text,
                                             int64_t* length, ferry_error** error);
FERRY_API ferry_status ferry_value_array_at(const ferry_value* value, uint64_t index, ferry_value** array,
                                            ferry_error** error);

/// Bytes that are not UTF-8 become U+FFFD, and NaN and the infinities become "NaN", "Infinity" and "-Infinity".
FERRY_API ferry_status ferry_value_to_json(const ferry_value* value, char** json, ferry_error** error);
FERRY_API void ferry_value_free(ferry_value* value);

// ---- Reading --------------------------------------------------------------------------------------------------------

enum {
  /// Skips checksums, so that a box of a zip member reads only what it needs.
  FERRY_READ_NO_VERIFY = 1,
  /// The CPU decodes even the blocks that the GPU could.
  FERRY_READ_NO_GPU_DECODE = 2,
  /// For `ferry_tensor_to_dlpack` on the CPU: maps the tensor from its file, with no copy, if it is stored there as
  /// aligned elements of the dtype that is asked for. Writing to the mapping changes no file. If another program
  /// shortens the file, touching the mapping raises SIGBUS.
  FERRY_READ_MAP = 4
};

typedef struct ferry_read_options {
  uint64_t struct_size;
  /// Any of FERRY_READ_*, joined with |.
  uint64_t flags;
  /// By default, one for each processor. The result is the same at any count.
  uint64_t threads;
  /// Where the result goes: "cpu" (the default), "cuda" or "cuda:N".
  const char* device;
  /// A cudaStream_t of that device's primary context. The call queues the GPU's work on it, and may return early.
  /// Without one, the call waits for the GPU. For the default stream, give cudaStreamLegacy.
  void* stream;

  void* user_data;
  ferry_on_warning on_warning;
  ferry_on_progress on_progress;
  ferry_should_cancel should_cancel;
} ferry_read_options;

/// Writes every element to `buffer`, row-major. With a null `encoding`, the bytes are those that are stored. With a
/// dtype, the values are decoded or cast: floats round to nearest even, also to an integer type. A float that
/// overflows gives a warning, and a value outside an integer type's range is an error.
///
/// `size` must be exactly that of the result. `buffer` needs no alignment on the CPU. If the options name a GPU,
/// `buffer` is in its memory, at a multiple of 16.
FERRY_API ferry_status ferry_tensor_read(const ferry_tensor* tensor, const char* encoding, void* buffer, uint64_t size,
                                         const ferry_read_options* options, ferry_error** error);

/// The `count` indexes `start`, `start + step`, ... along one axis. A step of 0 counts as 1, and one may be negative.
/// This struct alone never grows.
typedef struct ferry_range {
  uint64_t start;
  uint64_t count;
  int64_t step;
} ferry_range;

/// Works as `ferry_tensor_read`, for a range along each of the first `rank` axes. Later axes are taken whole. Any box
/// can be read as a dtype. To be read as stored, it must fall on the boundaries of blocks, and the scale must be 1.
FERRY_API ferry_status ferry_tensor_read_box(const ferry_tensor* tensor, const ferry_range* ranges, uint64_t rank,
                                             const char* encoding, void* buffer, uint64_t size,
                                             const ferry_read_options* options, ferry_error** error);

/// The next four functions make a new tensor from others, and read nothing. A result that would cut through quantized
/// blocks has the encoding "f32".
FERRY_API ferry_status ferry_tensor_slice(const ferry_tensor* tensor, const ferry_range* ranges, uint64_t rank,
                                          ferry_tensor** result, ferry_error** error);
FERRY_API ferry_status ferry_tensor_reshape(const ferry_tensor* tensor, const uint64_t* shape, uint64_t rank,
                                            ferry_tensor** result, ferry_error** error);
FERRY_API ferry_status ferry_tensor_rename(const ferry_tensor* tensor, const char* name, int64_t name_length,
                                           ferry_tensor** result, ferry_error** error);
/// Joins tensors along `axis`. They must agree in every other dimension.
FERRY_API ferry_status ferry_tensor_concatenate(const char* name, int64_t name_length, const ferry_tensor* const* parts,
                                                uint64_t part_count, uint64_t axis, ferry_tensor** result,
                                                ferry_error** error);

// ---- Loading weights for an inference engine ------------------------------------------------------------------------

/// Where weights go. A loader keeps the backends that it is given alive, and so do its weights.
typedef struct ferry_backend ferry_backend;

/// Ordinary memory, in which each weight is aligned to 64 bytes.
FERRY_API ferry_status ferry_backend_host(ferry_backend** backend, ferry_error** error);
/// Maps each weight that a local file holds as it is requested, and puts the others in ordinary memory. Each address is
/// aligned for its type, and is a multiple of `alignment`, which is 0 or a power of two.
///
/// A mapping is private, and its file may be deleted or replaced by a rename. But if another program writes into the
/// file, mapped weights may change, and if the file is shortened, touching them raises SIGBUS.
FERRY_API ferry_status ferry_backend_mapped(uint64_t alignment, ferry_backend** backend, ferry_error** error);
/// A GPU's memory, in which each weight is aligned to 256 bytes.
FERRY_API ferry_status ferry_backend_cuda(int32_t device_index, ferry_backend** backend, ferry_error** error);

/// A runtime's own buffers. `allocate` and `upload` return 0, or fail with any other number.
typedef struct ferry_backend_callbacks {
  uint64_t struct_size;
  /// Each weight's offset is a multiple of this: 64 by default.
  uint64_t alignment;
  /// If this is not 0, each weight that can be mapped with this alignment is, and only the others are allocated.
  uint64_t mapping_alignment;
  /// If the allocated addresses are ordinary memory, "cpu"; if they are a GPU's, "cuda:N", and both they and
  /// `alignment` are multiples of 16. The loader then fills the memory itself. By default it calls `upload`.
  const char* device;

  void* user_data;
  /// Runs once in each load that has a weight to put there, on the calling thread. It sets `address`, unless the memory
  /// has none. It may set `buffer` to an object of its own, which otherwise is the address.
  int32_t (*allocate)(void* user_data, uint64_t size, void** address, void** buffer);
  /// Copies a piece of at most a few MiB. Calls come in any order and from any thread, but one at a time in each load.
  int32_t (*upload)(void* user_data, void* buffer, uint64_t offset, const void* bytes, uint64_t size);
  /// Runs once for each allocation, when its weights are freed or its load fails. It may be null.
  void (*deallocate)(void* user_data, void* buffer);
  /// Runs after the last `deallocate`.
  ferry_release release;
} ferry_backend_callbacks;

FERRY_API ferry_status ferry_backend_custom(const ferry_backend_callbacks* callbacks, ferry_backend** backend,
                                            ferry_error** error);
FERRY_API void ferry_backend_free(ferry_backend* backend);

/// Collects requests for weights, and then loads them all at once.
typedef struct ferry_loader ferry_loader;

/// The loader takes the archive as it is now, and keeps its files open.
FERRY_API ferry_status ferry_loader_new(const ferry_archive* archive, ferry_loader** loader, ferry_error** error);
FERRY_API void ferry_loader_free(ferry_loader* loader);

enum {
  /// Allows a number of units that is no multiple of `ranks`. The first ranks then get one unit more than the others.
  FERRY_SHARD_UNEVEN = 1,
  /// Allows fewer units than ranks, if their number divides `ranks`. Neighbouring ranks then get the same unit, as the
  /// key and value heads of grouped-query attention need.
  FERRY_SHARD_REPLICATE = 2
};

/// One rank's share of a weight, for tensor parallelism.
typedef struct ferry_shard {
  uint64_t struct_size;
  /// Any of FERRY_SHARD_*, joined with |.
  uint64_t flags;
  /// The axis to divide, outermost first. For a linear layer, 0 divides the outputs and 1 the inputs.
  uint64_t axis;
  uint64_t rank;
  /// The number of ranks: 1 by default.
  uint64_t ranks;
  /// The axis is dealt out in units of this many indexes, such as the size of a head: 1 by default.
  uint64_t granularity;
  /// For a tensor that is stored fused, the lengths of its parts along the axis, such as those of Q, K and V. Each part
  /// is divided by itself, and the rank's shares are joined in order.
  const uint64_t* sections;
  uint64_t section_count;
} ferry_shard;

enum {
  /// If there is no such tensor, or not one of the parts to join, the call succeeds and gives the weight 0.
  FERRY_WEIGHT_OPTIONAL = 1
};

/// The steps apply in the order `slice`, `shard`, joining, `shape`, `encoding`.
typedef struct ferry_weight_options {
  uint64_t struct_size;
  /// 0 or FERRY_WEIGHT_OPTIONAL.
  uint64_t flags;
  /// The encoding to convert to. By default the weight stays as it is stored, except that one that is stored in several
  /// parts becomes "f32". A cut inside a quantized block is refused, unless this names another encoding.
  const char* encoding;
  /// Another shape with the same number of elements.
  const uint64_t* shape;
  uint64_t rank;
  /// The ranges to take along the first `slice_rank` axes.
  const ferry_range* slice;
  uint64_t slice_rank;
  const ferry_shard* shard;
  /// Where the weight goes, in place of the backend that `ferry_loader_load` is given.
  const ferry_backend* backend;
} ferry_weight_options;

/// A loader numbers its weights from 1, in the order of the requests. Requests for the same bytes on the same backend
/// have their own numbers, and share their memory.
typedef uint64_t ferry_weight;

/// Requests the tensor `name` as a weight, and reads nothing yet.
FERRY_API ferry_status ferry_loader_request(ferry_loader* loader, const char* name, int64_t name_length,
                                            const ferry_weight_options* options, ferry_weight* weight,
                                            ferry_error** error);

/// One of the tensors that a weight is joined from. If it has no `slice` or no `shard`, it takes that of the options.
/// In an array of these, each has the same `struct_size`.
typedef struct ferry_weight_part {
  uint64_t struct_size;
  const char* name;
  /// If this is 0, the name ends at its first NUL. So an empty name needs a terminator.
  int64_t name_length;
  const ferry_range* slice;
  uint64_t slice_rank;
  const ferry_shard* shard;
} ferry_weight_part;

/// Requests a weight called `name` that is joined from `parts` along `axis`, such as a fused QKV projection. The slice
/// and the shard of the options apply to each part. Parts of different encodings need an `encoding` in the options.
FERRY_API ferry_status ferry_loader_concatenate(ferry_loader* loader, const char* name, int64_t name_length,
                                                const ferry_weight_part* parts, uint64_t part_count, uint64_t axis,
                                                const ferry_weight_options* options, ferry_weight* weight,
                                                ferry_error** error);
/// Does the same, but stacks parts of one shape, such as experts, along a new first axis.
FERRY_API ferry_status ferry_loader_stack(ferry_loader* loader, const char* name, int64_t name_length,
                                          const ferry_weight_part* parts, uint64_t part_count,
                                          const ferry_weight_options* options, ferry_weight* weight,
                                          ferry_error** error);

/// A weight as it is in memory. The members down to `scale` are as in ferry_tensor_info.
typedef struct ferry_weight_info {
  uint64_t struct_size;
  const char* name;
  int64_t name_length;
  const char* encoding;
  const uint64_t* shape;
  uint64_t rank;
  uint64_t nbytes;
  int32_t ggml_type;
  float scale;
  /// These three are 0 until the weight is loaded: the index of its buffer, its offset there, and its address. The
  /// address is null if the buffer has none.
  uint64_t buffer_index;
  uint64_t offset;
  void* data;
} ferry_weight_info;

/// The pointers in the info stay valid until the loader is freed, whatever is requested later.
FERRY_API ferry_status ferry_loader_get_info(const ferry_loader* loader, ferry_weight weight, ferry_weight_info* info,
                                             ferry_error** error);

/// Loaded weights. Freeing them frees their memory.
typedef struct ferry_weights ferry_weights;

/// Makes one allocation on each backend, and fills them all in parallel. `backend` gets the weights that name none, and
/// may be null for ordinary memory. A failure leaves no allocation behind.
///
/// The backends decide the devices. With a stream and several GPUs, the options' device says whose stream it is.
FERRY_API ferry_status ferry_loader_load(const ferry_loader* loader, const ferry_backend* backend,
                                         const ferry_read_options* options, ferry_weights** weights,
                                         ferry_error** error);

FERRY_API ferry_status ferry_weights_get_info(const ferry_weights* weights, ferry_weight weight,
                                              ferry_weight_info* info, ferry_error** error);
/// Returns the member `data` of that info, or null if there is no such weight.
FERRY_API void* ferry_weights_data(const ferry_weights* weights, ferry_weight weight);

/// A block of memory that holds weights: a backend's allocation, or a mapping of a file.
typedef struct ferry_buffer_info {
  uint64_t struct_size;
  void* address;
  uint64_t size;
  /// "cpu" or "cuda:N", or "" for memory that is filled by `upload`.
  const char* device;
  /// For a custom backend's allocation, its `buffer` and the backend's `user_data`. Otherwise null.
  void* buffer;
  void* user_data;
  /// For a mapping, its file, and the offset there at which it starts. Otherwise "" and -1.
  const char* file;
  int64_t file_offset;
} ferry_buffer_info;

/// There is a buffer for each mapped file, and then one for each backend that got a weight.
FERRY_API uint64_t ferry_weights_buffer_count(const ferry_weights* weights);
FERRY_API ferry_status ferry_weights_buffer_at(const ferry_weights* weights, uint64_t index, ferry_buffer_info* info,
                                               ferry_error** error);
FERRY_API void ferry_weights_free(ferry_weights* weights);

// ---- Quantizing -----------------------------------------------------------------------------------------------------

/// Encodes a row-major matrix of a floating `dtype` in the block type `encoding`. For ggml's types, the blocks are
/// those of ggml_quantize_chunk, and `columns` must be a multiple of the block's values. `blocks_size` must be exactly
/// that of the result. All memory is the CPU's.
///
/// `importance` is null, or has a number from 0 to 1e18 for each column. Some types, such as "iq2_xxs", require it.
/// With it, the call takes `blocks_size` bytes of memory while it runs.
FERRY_API ferry_status ferry_quantize(const char* dtype, const void* values, uint64_t rows, uint64_t columns,
                                      const float* importance, const char* encoding, void* blocks, uint64_t blocks_size,
                                      const ferry_read_options* options, ferry_error** error);

/// Decodes the blocks of `count` values to `dtype`. Both sizes must be exact. `blocks` is in the CPU's memory, and
/// `values` is as the buffer of `ferry_tensor_read`.
FERRY_API ferry_status ferry_dequantize(const char* encoding, const void* blocks, uint64_t blocks_size, uint64_t count,
                                        const char* dtype, void* values, uint64_t values_size,
                                        const ferry_read_options* options, ferry_error** error);

// ---- DLPack ---------------------------------------------------------------------------------------------------------

/// Include <dlpack/dlpack.h> to look inside these. The first is of DLPack 1.x, and the second from before 1.0.
struct DLManagedTensorVersioned;
struct DLManagedTensor;

/// Reads the tensor into new, writable, row-major memory on the options' device. A null `dtype` means the tensor's own.
/// The result needs no handle. Its receiver calls its deleter once, on any thread. If the options have a stream, the
/// memory is ready for whatever is queued on that stream next.
FERRY_API ferry_status ferry_tensor_to_dlpack(const ferry_tensor* tensor, const char* dtype,
                                              const ferry_read_options* options,
                                              struct DLManagedTensorVersioned** managed, ferry_error** error);
FERRY_API ferry_status ferry_tensor_to_legacy_dlpack(const ferry_tensor* tensor, const char* dtype,
                                                     const ferry_read_options* options,
                                                     struct DLManagedTensor** managed, ferry_error** error);

/// Makes a tensor that reads the memory of `managed`, on the CPU or a CUDA device and with any strides, without a copy.
/// The call takes ownership of `managed`, even if it fails. The memory must stay unchanged until its deleter runs. CUDA
/// memory is read on the legacy default stream.
FERRY_API ferry_status ferry_tensor_from_dlpack(const char* name, int64_t name_length,
                                                struct DLManagedTensorVersioned* managed, ferry_tensor** tensor,
                                                ferry_error** error);
FERRY_API ferry_status ferry_tensor_from_legacy_dlpack(const char* name, int64_t name_length,
                                                       struct DLManagedTensor* managed, ferry_tensor** tensor,
                                                       ferry_error** error);

/// These call the deleter, for a program that does not declare DLPack's structs.
FERRY_API void ferry_dlpack_free(struct DLManagedTensorVersioned* managed);
FERRY_API void ferry_legacy_dlpack_free(struct DLManagedTensor* managed);

// ---- Building an archive --------------------------------------------------------------------------------------------

/// Makes an empty archive. The functions that change an archive take an opened one too, and never touch its files.
FERRY_API ferry_status ferry_archive_new(ferry_archive** archive, ferry_error** error);

/// Makes a tensor over exactly `size` bytes of row-major elements or blocks, which need no alignment and are not
/// copied. They must stay valid and unchanged until `release` runs.
FERRY_API ferry_status ferry_tensor_from_memory(const char* name, int64_t name_length, const char* encoding,
                                                const uint64_t* shape, uint64_t rank, const void* bytes, uint64_t size,
                                                ferry_release release, void* user_data, ferry_tensor** tensor,
                                                ferry_error** error);

/// Adds the tensor at the end. Its name must be new. The caller still frees its own handle.
FERRY_API ferry_status ferry_archive_add_tensor(ferry_archive* archive, const ferry_tensor* tensor,
                                                ferry_error** error);

/// Makes a value from text. `type` is "str", "bool", "u8" to "u64", "i8" to "i64", "f32" or "f64". With "[]" after it,
/// the text is a JSON array.
FERRY_API ferry_status ferry_value_parse(const char* type, const char* text, int64_t length, ferry_value** value,
                                         ferry_error** error);
/// Makes a number or a bool, or an array of them, from a copy of `items`, which are as in ferry_value_info. Unless
/// `is_array`, `count` must be 1.
FERRY_API ferry_status ferry_value_from_numbers(ferry_type item_type, const void* items, uint64_t count,
                                                int32_t is_array, ferry_value** value, ferry_error** error);
/// Makes an array of strings. If `lengths` is null, each string ends at its first NUL.
FERRY_API ferry_status ferry_value_from_strings(const char* const* texts, const int64_t* lengths, uint64_t count,
                                                ferry_value** value, ferry_error** error);
/// Makes an array of arrays, at most 256 deep.
FERRY_API ferry_status ferry_value_from_arrays(const ferry_value* const* arrays, uint64_t count, ferry_value** value,
                                               ferry_error** error);

/// Replaces the key's value in its position, or adds the key at the end. The caller still frees its own handle.
FERRY_API ferry_status ferry_archive_set_value(ferry_archive* archive, const char* key, int64_t key_length,
                                               const ferry_value* value, ferry_error** error);
/// Does nothing if the key is absent.
FERRY_API ferry_status ferry_archive_remove_value(ferry_archive* archive, const char* key, int64_t key_length,
                                                  ferry_error** error);

// ---- Converting -----------------------------------------------------------------------------------------------------

/// In a library that was built with TENSORFERRY_SMALL, each function from here on gives FERRY_ERROR_UNSUPPORTED.
typedef struct ferry_convert_options {
  uint64_t struct_size;
  /// The options of `tensorferry convert`, each as "NAME=VALUE" with underscores in its name: "quantize=Q4_K_M",
  /// "max_shard_size=5GB", "rename=FROM=TO", "threads=4", "max_tensors=1000". A switch is "dry_run", "dry_run=true" or
  /// "verify=false". A repeatable option may come several times. With none, every value is written exactly.
  const char* const* settings;
  uint64_t setting_count;
  /// An importance matrix in memory: for each weight, a tensor under the weight's name in the output, of shape
  /// (columns) or (matrices, columns). It adds to the setting "imatrix".
  const ferry_archive* importance;

  void* user_data;
  ferry_on_warning on_warning;
  ferry_on_progress on_progress;
  ferry_should_cancel should_cancel;
} ferry_convert_options;

/// Gives a JSON array with an object for each setting that this library knows. Its members are "name", "value" (a
/// placeholder such as "FILE", or null for a switch), "repeatable" and "help", which is the command line's.
FERRY_API ferry_status ferry_convert_settings(char** json, ferry_error** error);

/// Converts the path or URL `source` to the path `destination`, whose ending picks the format. A path that ends in "/"
/// is a folder. The destination appears whole or not at all, and memory use is a few MiB for each thread.
///
/// Unless `report` is null, it receives a JSON object that lists the tensors and files; docs/c.md gives its members.
FERRY_API ferry_status ferry_convert(const char* source, const char* destination, const ferry_convert_options* options,
                                     char** report, ferry_error** error);

/// Does the same for an archive. The settings "parts" and "quantization_config" belong to opening, and are refused.
FERRY_API ferry_status ferry_archive_write(const ferry_archive* archive, const char* destination,
                                           const ferry_convert_options* options, char** report, ferry_error** error);

/// Writes one file to new memory. The setting "to" names its format, as in "to=gguf". A dry run gives null and 0.
FERRY_API ferry_status ferry_archive_write_memory(const ferry_archive* archive, const ferry_convert_options* options,
                                                  void** bytes, uint64_t* size, char** report, ferry_error** error);

/// A file whose bytes the caller stores. Each callback returns 0, or fails with any other number.
typedef struct ferry_writer {
  uint64_t struct_size;
  void* user_data;
  /// Announces the file's size before any write, if that is known. It may be null.
  int32_t (*reserve)(void* user_data, uint64_t size);
  /// Receives each byte once. Calls come in any order and from any thread, but one at a time.
  int32_t (*write)(void* user_data, uint64_t offset, const void* bytes, uint64_t size);
} ferry_writer;

/// Writes one file through callbacks, in the format of the setting "to". It is whole only if the call succeeds.
FERRY_API ferry_status ferry_archive_write_to(const ferry_archive* archive, const ferry_writer* writer,
                                              const ferry_convert_options* options, char** report, ferry_error** error);

#ifdef __cplusplus
}
#endif

#endif
