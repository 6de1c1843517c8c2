// XLA's way in to any of the kernels, on a GPU or in the emulator.
//
// A kernel's parameters are the call's arguments, its results, and then `Sizes`. The first
// argument is q, whose leading axes, those of `vmap` among them, are the rows of the batch.
#include <climits>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "driver.h"
#include "emulator.h"
#include "sizes.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

namespace {

// The attributes of a call. `build` tells apart the builds of the kernel `name`.
struct Request {
  std::string_view name, build;
  int64_t blocks_per_row;
  int32_t threads, shared_bytes, length, heads, key_heads;
  float epsilon;
};

// The lock is never held during a call to the driver. Loading may wait for its GPU, which may be
// waiting in a collective for another GPU, whose thread must be free to go on.
std::mutex mutex;
std::multimap<std::string, std::string, std::less<>> images;  // Never changed once added.
std::map<std::pair<unsigned long long, std::string>, driver::Function> functions;

// A cubin for each kind of GPU here, or the path of an emulated kernel's library.
std::vector<const char*> images_of(std::string_view build) {
  const std::lock_guard lock(mutex);
  std::vector<const char*> found;
  for (auto [at, end] = images.equal_range(build); at != end; ++at) {
    found.push_back(at->second.c_str());
  }
  if (found.empty()) throw std::runtime_error("it was not compiled for a device of this process");
  return found;
}

// Loads it once into each context. Two threads may both do so, which only wastes a module.
driver::Function function_for(const Request& request, const driver::Current& context) {
  const std::pair key(context.id(), std::string(request.build));
  {
    const std::lock_guard lock(mutex);
    if (const auto found = functions.find(key); found != functions.end()) return found->second;
  }
  driver::Module module = nullptr;
  int status = driver::kNoBinaryForGpu;
  for (const char* image : images_of(request.build)) {
    if (status == driver::kNoBinaryForGpu) status = driver::load.status(&module, image);
  }
  driver::load.check(status);
  driver::Function function = nullptr;
  driver::function_in(&function, module, std::string(request.name).c_str());
  driver::set(function, driver::kMostSharedBytes, request.shared_bytes);
  const std::lock_guard lock(mutex);
  return functions.emplace(key, function).first->second;
}

// Calls `run` with the launch that a call asks for, unless it is empty.
template <typename Run>
void with_launch(const Request& request, ffi::RemainingArgs args, ffi::RemainingRets rets,
                 Run run) {
  std::vector<ffi::AnyBuffer> buffers;
  for (size_t i = 0; i < args.size(); ++i) buffers.push_back(*args.get<ffi::AnyBuffer>(i));
  for (size_t i = 0; i < rets.size(); ++i) buffers.push_back(**rets.get<ffi::AnyBuffer>(i));

  int64_t blocks = request.blocks_per_row;
  const auto q_shape = buffers.at(0).dimensions();
  for (size_t axis = 0; axis + 3 < q_shape.size(); ++axis) blocks *= q_shape[axis];
  if (blocks > INT_MAX) throw std::runtime_error("it needs more blocks than a grid has");
  if (blocks == 0) return;

  std::vector<void*> addresses, parameters;
  for (const ffi::AnyBuffer& buffer : buffers) {
    // All but floats are copied in pieces of 16 bytes.
    if (buffer.element_type() != ffi::F32 && uintptr_t(buffer.untyped_data()) % 16) {
      throw std::runtime_error("an array is not aligned to 16 bytes");
    }
    addresses.push_back(buffer.untyped_data());
  }
  for (void*& address : addresses) parameters.push_back(&address);
  Sizes sizes{request.length, request.heads, request.key_heads, request.epsilon};
  parameters.push_back(&sizes);
  run(Launch{unsigned(blocks), unsigned(request.threads), unsigned(request.shared_bytes),
             parameters.data()});
}

template <typename Work>
ffi::Error reporting(const Request& request, Work work) {
  try {
    work();
    return ffi::Error::Success();
  } catch (const std::exception& error) {
    return ffi::Error::Internal("jaxmem's GPU kernel `" + std::string(request.name) +
                                "` failed: " + error.what());
  }
}

// XLA does this on every device before a program starts, so no collective of it is waiting yet.
ffi::Error initialize(Request request, driver::Stream stream) {
  return reporting(request, [&] { function_for(request, driver::Current(stream)); });
}

ffi::Error execute(Request request, driver::Stream stream, ffi::RemainingArgs args,
                   ffi::RemainingRets rets) {
  return reporting(request, [&] {
    with_launch(request, args, rets, [&](const Launch& launch) {
      const driver::Current context(stream);
      driver::launch(function_for(request, context), launch.blocks, 1, 1, launch.threads, 1, 1,
                     launch.shared_bytes, stream, launch.parameters, nullptr);
    });
  });
}

ffi::Error interpret(Request request, ffi::RemainingArgs args, ffi::RemainingRets rets) {
  return reporting(request, [&] {
    with_launch(request, args, rets, [&](const Launch& launch) {
      void* library = dlopen(images_of(request.build).back(), RTLD_NOW);
      void* run = library ? dlsym(library, "run_emulated") : nullptr;
      if (!run) throw std::runtime_error(dlerror());
      for (size_t i = 0; i < rets.size(); ++i) {  // What is left unwritten shows as NaN.
        const ffi::AnyBuffer result = **rets.get<ffi::AnyBuffer>(i);
        std::memset(result.untyped_data(), -1, result.size_bytes());
      }
      const char* fault = reinterpret_cast<decltype(&run_emulated)>(run)(launch);
      if (fault) throw std::runtime_error(fault);
    });
  });
}

using OnStream = ffi::PlatformStream<driver::Stream>;

}  // namespace

XLA_FFI_REGISTER_STRUCT_ATTR_DECODING(
    Request, ffi::StructMember<std::string_view>("name"),
    ffi::StructMember<std::string_view>("build"), ffi::StructMember<int64_t>("blocks_per_row"),
    ffi::StructMember<int32_t>("threads"), ffi::StructMember<int32_t>("shared_bytes"),
    ffi::StructMember<int32_t>("length"), ffi::StructMember<int32_t>("heads"),
    ffi::StructMember<int32_t>("key_heads"), ffi::StructMember<float>("epsilon"));

#pragma GCC visibility push(default)

extern "C" void jaxmem_add_image(const char* build, const char* image, size_t bytes) {
  const std::lock_guard lock(mutex);
  images.emplace(build, std::string(image, bytes));
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxmem_initialize, initialize,
                              ffi::Ffi::BindInitialize().Attrs<Request>().Ctx<OnStream>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    jaxmem_execute, execute,
    ffi::Ffi::Bind().Attrs<Request>().Ctx<OnStream>().RemainingArgs().RemainingRets());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxmem_interpret, interpret,
                              ffi::Ffi::Bind().Attrs<Request>().RemainingArgs().RemainingRets());

#pragma GCC visibility pop
