// kgen inspect
#include "formats/bundle.h"
#include "formats/gguf.h"
#include "support/error.h"
#include "support/files.h"
#include "tools/kgen/commands.h"

namespace kgen {
namespace {

Json texts(std::span<const Expr> expressions) {
  Json all = Json::array();
  for (const Expr& expr : expressions) all.push_back(expr.text());
  return all;
}

Json describe(const TensorMap& map) {
  Json axes = Json::array();
  for (const TensorMap::Axis& axis : map.axes)
    axes.push_back({{"size", axis.size.text()}, {"stride", axis.stride.text()}, {"box", axis.box}});
  return {{"argument", map.argument},
          {"element", kMapElementNames[map.element]},
          {"swizzled", map.swizzled},
          {"axes", axes}};
}

Json describe(const Plan& plan) {
  Json launches = Json::array();
  for (const Launch& launch : plan.launches) {
    const EntryPoint& entry = plan.entries[launch.entry];
    const std::vector<Expr> fixed(entry.block.begin(), entry.block.end());
    const std::vector<Expr>& block = launch.block.empty() ? fixed : launch.block;
    Json maps = Json::array();
    for (const TensorMap& map : launch.maps) maps.push_back(describe(map));
    launches.push_back({{"entry", entry.name},
                        {"when", launch.when.text()},
                        {"grid", texts(launch.grid)},
                        {"block", texts(std::span(block).first(3))},
                        {"shared_bytes", (launch.block.empty() ? Expr(entry.shared_bytes) : launch.block[3]).text()},
                        {"arguments", texts(launch.arguments)},
                        {"tensor_maps", maps}});
  }
  return {{"workspace_bytes", plan.workspace_bytes.text()}, {"launches", launches}};
}

Json describe(const Image& image) {
  const Code& code = *image.code;
  Json entries = Json::array();
  for (size_t i = 0; i < image.plan.entries.size(); i++) {
    const EntryPoint& e = image.plan.entries[i];
    Json& entry = entries.emplace_back(
        Json{{"name", e.name}, {"threads", e.threads()}, {"shared_bytes", e.shared_bytes}, {"dependent", e.dependent}});
    if (i >= image.resources.size()) continue;
    const Resources& r = image.resources[i];
    entry.update({{"registers", r.registers}, {"spill_bytes", r.spill_bytes}, {"stack_bytes", r.stack_bytes}});
  }
  return {{"target", image.target},
          {"ptx_version", image.ptx_version.text()},
          {"ptx_bytes", code.ptx.size()},
          {"ptx_min_driver", first_release_with(image.ptx_version).driver},
          {"cubin_bytes", code.cubin.size()},
          {"cubin_toolkit", code.cubin.empty() ? Json() : Json(image.toolkit.text())},
          {"cubin_min_driver", code.cubin.empty() ? Json() : Json(first_release_of(image.toolkit.major).driver)},
          {"entries", entries},
          {"plan", describe(image.plan)}};
}

Json describe(const BundleData& bundle) {
  Json kernels = Json::array();
  for (const BundledKernel& kernel : bundle.kernels) {
    Json images = Json::array();
    for (const Image& image : kernel.images) images.push_back(describe(image));
    kernels.push_back({{"name", kernel.signature.name}, {"signature", kernel.signature.text()}, {"images", images}});
  }
  return {{"kind", "bundle"}, {"kernels", kernels}};
}

Json describe(const Gguf& file) {
  constexpr size_t kShownItems = 16;
  Json metadata = Json::object();
  for (const auto& [key, value] : file.metadata) {
    Json items = Json::array();
    for (const GgufScalar& item : std::span(value.items).first(std::min(value.items.size(), kShownItems)))
      items.push_back(std::visit([](const auto& v) { return Json(v); }, item));
    metadata[std::string(key)] = !value.is_array ? items[0]
                                 : value.items.size() <= kShownItems
                                     ? items
                                     : Json{{"length", value.items.size()}, {"first", items}};
  }
  Json tensors = Json::array();
  for (const GgufTensor& t : file.tensors)
    tensors.push_back({{"name", t.name}, {"type", t.type_name()}, {"shape", t.shape}, {"bytes", t.bytes.size()}});
  return {{"kind", "gguf"}, {"version", file.version}, {"metadata", metadata}, {"tensors", tensors}};
}

std::string plain(const Json& value) {
  return printable(
      value.is_string() ? value.get<std::string>() : value.dump(-1, ' ', false, Json::error_handler_t::replace), 100);
}

void print_bundle(const Json& bundle) {
  for (const Json& kernel : bundle["kernels"]) {
    output(strf("kernel {}\n", kernel["signature"].get<std::string>()));
    for (const Json& image : kernel["images"]) {
      output(strf("  {}: PTX {} for driver {} and later; {}\n", plain(image["target"]), plain(image["ptx_version"]),
                  plain(image["ptx_min_driver"]),
                  image["cubin_bytes"] == 0 ? "no cubin"
                                            : strf("cubin from CUDA {} for driver {} and later",
                                                   plain(image["cubin_toolkit"]), plain(image["cubin_min_driver"]))));
      std::vector<std::vector<std::string>> rows;
      for (const Json& entry : image["entries"]) {
        rows.push_back({"  ", plain(entry["name"]), plain(entry["threads"]) + " threads",
                        plain(entry["shared_bytes"]) + " bytes shared"});
        if (entry.contains("registers"))
          rows.back().push_back(
              strf("{} registers, {} bytes spilled", plain(entry["registers"]), plain(entry["spill_bytes"])));
      }
      output_table(rows);
    }
  }
}

void print_gguf(const Json& file) {
  output(strf("GGUF version {}, {} tensors\n", plain(file["version"]), file["tensors"].size()));
  std::vector<std::vector<std::string>> rows;
  for (const auto& item : file["metadata"].items()) rows.push_back({"", printable(item.key()), plain(item.value())});
  output_table(rows);
  rows.clear();
  for (const Json& t : file["tensors"])
    rows.push_back({"", plain(t["name"]), plain(t["type"]) + plain(t["shape"]), plain(t["bytes"]) + " bytes"});
  output_table(rows);
}

class Inspect : public Command {
 public:
  void declare(Flags& flags) override {
    flags.text("file", path_, "FILE", "A bundle or a GGUF file");
    flags.flag("--json", json_, "Print JSON");
  }

  ExitStatus run() override {
    const MappedFile file(path_);
    const bool model = looks_like_gguf(file.bytes());
    const Json report = model ? describe(read_gguf(file.bytes(), path_)) : describe(read_bundle(file.bytes(), path_));
    json_ ? output_json(report) : model ? print_gguf(report) : print_bundle(report);
    return kDone;
  }

 private:
  std::string path_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> inspect_command() { return std::make_unique<Inspect>(); }

}  // namespace kgen
