// Loads a model as an inference engine would: matrices stay as they are stored, mapped from the file where they can be,
// and vectors become f32. With a destination, it also converts the model.
//
//     cc load_model.c $(pkg-config --cflags --libs tensorferry)
//     ./a.out model.gguf
//     ./a.out model.gguf q4.gguf quantize=Q4_K_M
#include <inttypes.h>
#include <stdio.h>
#include <tensorferry/c.h>

static void print_warning(void* user_data, const char* message) {
  (void)user_data;
  fprintf(stderr, "warning: %s\n", message);
}

static ferry_status request_all(const ferry_archive* archive, ferry_loader* loader, ferry_error** error) {
  ferry_status status = FERRY_OK;
  for (uint64_t i = 0; status == FERRY_OK && i < ferry_archive_tensor_count(archive); ++i) {
    ferry_tensor* tensor = NULL;
    ferry_tensor_info info = {.struct_size = sizeof info};
    status = ferry_archive_tensor_at(archive, i, &tensor, error);
    if (status == FERRY_OK) status = ferry_tensor_get_info(tensor, &info, error);

    const ferry_weight_options options = {.struct_size = sizeof options, .encoding = info.rank == 1 ? "f32" : NULL};
    ferry_weight weight = 0;  // An engine would keep this number. Here it is i + 1.
    if (status == FERRY_OK)
      status = ferry_loader_request(loader, info.name, info.name_length, &options, &weight, error);
    ferry_tensor_free(tensor);
  }
  return status;
}

static ferry_status print_all(const ferry_weights* weights, uint64_t count, ferry_error** error) {
  for (ferry_weight weight = 1; weight <= count; ++weight) {
    ferry_weight_info info = {.struct_size = sizeof info};
    char* name = NULL;
    ferry_status status = ferry_weights_get_info(weights, weight, &info, error);
    if (status == FERRY_OK) status = ferry_printable(info.name, info.name_length, &name, error);
    if (status != FERRY_OK) return status;
    printf("%s: %s, %" PRIu64 " bytes", name, info.encoding, info.nbytes);
    if (info.rank == 1 && info.nbytes != 0) printf(", first value %g", *(const float*)info.data);
    printf("\n");
    ferry_free(name);
  }
  return FERRY_OK;
}

static ferry_status load(const char* path, ferry_error** error) {
  ferry_archive* archive = NULL;
  ferry_loader* loader = NULL;
  ferry_backend* backend = NULL;
  ferry_weights* weights = NULL;
  const ferry_open_options options = {.struct_size = sizeof options, .on_warning = print_warning};
  ferry_status status = ferry_open(path, &options, &archive, error);

  uint64_t layers = 0;  // The key may be absent, so its error is not asked for.
  if (ferry_archive_get_uint(archive, "llama.block_count", FERRY_NUL_TERMINATED, &layers, NULL) == FERRY_OK)
    printf("%" PRIu64 " layers\n", layers);

  if (status == FERRY_OK) status = ferry_loader_new(archive, &loader, error);
  if (status == FERRY_OK) status = request_all(archive, loader, error);
  if (status == FERRY_OK) status = ferry_backend_mapped(32, &backend, error);
  if (status == FERRY_OK) status = ferry_loader_load(loader, backend, NULL, &weights, error);
  const uint64_t count = ferry_archive_tensor_count(archive);

  // The weights need no other handle.
  ferry_archive_free(archive);
  ferry_loader_free(loader);
  ferry_backend_free(backend);
  if (status == FERRY_OK) status = print_all(weights, count, error);
  ferry_weights_free(weights);
  return status;
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: %s MODEL [DESTINATION [SETTING...]]  (tensorferry %s)\n", argv[0], ferry_version());
    return 2;
  }
  ferry_error* error = NULL;
  ferry_status status = load(argv[1], &error);
  if (status == FERRY_OK && argc > 2) {
    const ferry_convert_options options = {.struct_size = sizeof options,
                                           .settings = (const char* const*)argv + 3,
                                           .setting_count = (uint64_t)argc - 3,
                                           .on_warning = print_warning};
    status = ferry_convert(argv[1], argv[2], &options, NULL, &error);
  }
  if (status != FERRY_OK) fprintf(stderr, "%s: %s\n", ferry_status_name(status), ferry_error_message(error));
  ferry_error_free(error);
  return status == FERRY_OK ? 0 : 1;
}
