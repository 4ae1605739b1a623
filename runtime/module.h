// Loaded images, shared by all that use the same bytes on one device.
#pragma once

#include <optional>
#include <span>

#include "runtime/device.h"

namespace kgen::rt {

/// The driver's refusal of an image. A lost device and a lack of memory are thrown instead, since they are not the
/// image's fault.
struct Refusal {
  cu::Result code = cu::kSuccess;
  std::string text;
};

struct LaunchShape {
  std::array<int64_t, 3> grid;
  std::array<int64_t, 3> block;
  int64_t shared_bytes;
  bool dependent = false;
};

class Module : public Object {
 public:
  static constexpr const char* kKind = "module";

  /// Null, with `refusal` set, if the driver refuses the image now or has before. `source` is a cubin's PTX, if known.
  static std::shared_ptr<Module> load(const std::shared_ptr<Device>& device, const std::string& image,
                                      const std::string& source, Refusal& refusal);

  Module(std::shared_ptr<Device> owner, cu::Module native) : device(std::move(owner)), native_(native) {}
  ~Module() override;

  struct Function {
    cu::Function native = nullptr;
    int max_threads = 0;
    int max_shared_bytes = 0;  ///< Dynamic, with opting in.
  };
  /// Null if there is none of that name. The result lives as long as the module.
  const Function* find(std::string_view name);

  /// Refuses a shape past the card's limits, in words that the driver's own error lacks.
  void launch(const Function& function, std::string_view name, const LaunchShape& shape, cu::Stream stream,
              void** arguments) const;

  const std::shared_ptr<Device> device;

 private:
  cu::Module native_;
  std::mutex mutex_;
  std::map<std::string, Function, std::less<>> functions_;
};

}  // namespace kgen::rt
