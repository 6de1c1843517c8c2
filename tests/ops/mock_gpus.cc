// A libcuda.so.1 for two GPUs, built on NVIDIA's cuda.h, that refuses what its docs forbid.
// A cubin is "ARCHITECTURE NAME PATH", and a launch runs the emulated kernel at that path.
#include <cuda.h>
#include <dlfcn.h>

#include <atomic>
#include <chrono>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "emulator.h"
#include "xla/ffi/api/c_api.h"

struct CUctx_st {
  std::string architecture;
  int most_shared_bytes;
};

struct CUstream_st {
  CUcontext context;
};

struct CUmod_st {
  CUcontext context;
  std::string architecture, name, path;
};

struct CUfunc_st {
  CUmodule module;
  int most_shared_bytes = 48 * 1024;
};

CUctx_st contexts[] = {{"sm_80", 163 * 1024}, {"sm_90", 227 * 1024}};
CUstream_st streams[] = {{&contexts[0]}, {&contexts[1]}};
thread_local std::vector<CUcontext> stack;
thread_local bool initializing;
std::atomic<int> loads, launches;

bool is_current(CUcontext context) { return !stack.empty() && stack.back() == context; }

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_ERROR_NO_BINARY_FOR_GPU ? "CUDA_ERROR_NO_BINARY_FOR_GPU"
          : error == CUDA_ERROR_INVALID_VALUE   ? "CUDA_ERROR_INVALID_VALUE"
                                                : nullptr;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  *context = stream->context;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  *id = context - contexts;
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  *context = stack.at(stack.size() - 1);
  stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (!initializing) return CUDA_ERROR_NOT_PERMITTED;
  CUmod_st loaded{stack.back(), "", "", ""};
  std::istringstream words(static_cast<const char*>(image));
  std::getline(words >> loaded.architecture >> loaded.name >> std::ws, loaded.path);
  if (loaded.architecture != loaded.context->architecture) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  // The first load waits for the other GPU's, as one behind a collective would.
  ++loads;
  for (int waited = 0; loads < 2; ++waited) {
    if (waited == 6000) return CUDA_ERROR_TIMEOUT;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  *module = new CUmod_st(loaded);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  if (!is_current(module->context)) return CUDA_ERROR_INVALID_CONTEXT;
  if (module->name != name) return CUDA_ERROR_NOT_FOUND;
  *function = new CUfunc_st{module};
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  const CUcontext context = function->module->context;
  if (!is_current(context)) return CUDA_ERROR_INVALID_CONTEXT;
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_NOT_SUPPORTED;
  if (value > context->most_shared_bytes) return CUDA_ERROR_INVALID_VALUE;
  function->most_shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  if (!stream || stream->context != function->module->context) return CUDA_ERROR_INVALID_HANDLE;
  if (!is_current(stream->context)) return CUDA_ERROR_INVALID_CONTEXT;
  if (!blocks || grid_y * grid_z * block_y * block_z != 1 || extra) return CUDA_ERROR_INVALID_VALUE;
  if (int(shared_bytes) > function->most_shared_bytes) return CUDA_ERROR_INVALID_VALUE;
  ++launches;
  void* run = dlsym(dlopen(function->module->path.c_str(), RTLD_NOW), "run_emulated");
  const Launch launch{blocks, threads, shared_bytes, parameters};
  return decltype(&run_emulated)(run)(launch) ? CUDA_ERROR_LAUNCH_FAILED : CUDA_SUCCESS;
}

extern "C" {

XLA_FFI_Handler *initialize, *execute;  // The launcher's.

int count_loads() { return loads; }
int count_launches() { return launches; }

// A handler for CPUs that calls those two as XLA does on a GPU, with the device's stream.
XLA_FFI_Error* as_on_a_gpu(XLA_FFI_CallFrame* given) {
  if (given->extension_start) return execute(given);  // XLA asks only about the handler.
  XLA_FFI_Api api = *given->api;
  static thread_local CUstream stream;
  XLA_FFI_DeviceOrdinal_Get_Args device{XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, nullptr,
                                        given->ctx, 0};
  if (XLA_FFI_Error* error = api.XLA_FFI_DeviceOrdinal_Get(&device)) return error;
  stream = &streams[device.device_ordinal];
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* args) -> XLA_FFI_Error* {
    args->stream = stream;
    return nullptr;
  };
  XLA_FFI_CallFrame frame = *given;
  frame.api = &api;
  frame.stage = XLA_FFI_ExecutionStage_INITIALIZE;
  initializing = true;
  XLA_FFI_Error* error = initialize(&frame);
  frame.stage = XLA_FFI_ExecutionStage_EXECUTE;
  initializing = false;
  if (!error) error = execute(&frame);
  if (!stack.empty()) std::terminate();  // The thread's context was not put back.
  return error;
}
}
