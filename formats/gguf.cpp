#include "formats/gguf.h"

#include <algorithm>
#include <set>

#include "formats/dim.h"
#include "support/bytes.h"

namespace kgen {
namespace {

enum class ValueType : uint8_t { kU8, kI8, kU16, kI16, kU32, kI32, kF32, kBool, kString, kArray, kU64, kI64, kF64 };

constexpr int kMaxArrayDepth = 8;
constexpr size_t kMaxArrayItems = size_t{1} << 24;  // Over all keys; the largest vocabularies have 2^20.
constexpr uint32_t kMaxGgufRank = 4;
constexpr int64_t kDefaultAlignment = 32;

class Reader {
 public:
  Reader(std::string_view bytes, const std::string& name) : bytes_(bytes), in_(bytes, name) { file_.name = name; }

  Gguf read() {
    in_.take(4, "the magic number");
    file_.version = in_.number<uint32_t>("the version");
    if (file_.version != 2 && file_.version != 3)
      fail(Fault::kInvalidArtifact, "{} {}, and kgen reads little-endian versions 2 and 3. Convert the model again",
           file_.name, file_.version > 0xffff ? "is big-endian" : strf("has GGUF version {}", file_.version));
    const auto tensors = in_.number<uint64_t>("the tensor count");
    const auto keys = in_.number<uint64_t>("the metadata count");
    for (uint64_t i = 0; i < keys; i++) read_key(i);
    std::vector<uint64_t> offsets;
    for (uint64_t i = 0; i < tensors; i++) offsets.push_back(read_tensor(i));
    const int64_t step = alignment();
    const auto start = std::min<size_t>(round_up(static_cast<int64_t>(in_.position()), step), bytes_.size());
    for (size_t i = 0; i < offsets.size(); i++) locate(file_.tensors[i], offsets[i], step, bytes_.substr(start));
    return std::move(file_);
  }

 private:
  void check_limits() const {
    if (in_.position() > kMaxGgufHeaderBytes || items_ > kMaxArrayItems)
      fail(Fault::kInvalidArtifact, "the header of {} is past the limit of {} MiB or 2^24 values. Convert it again",
           file_.name, kMaxGgufHeaderBytes >> 20);
  }

  GgufScalar read_scalar(ValueType type, const std::string& field) {
    switch (type) {
      case ValueType::kBool:
      case ValueType::kU8: return int64_t{in_.number<uint8_t>(field)};
      case ValueType::kI8: return int64_t{in_.number<int8_t>(field)};
      case ValueType::kU16: return int64_t{in_.number<uint16_t>(field)};
      case ValueType::kI16: return int64_t{in_.number<int16_t>(field)};
      case ValueType::kU32: return int64_t{in_.number<uint32_t>(field)};
      case ValueType::kI32: return int64_t{in_.number<int32_t>(field)};
      case ValueType::kF32: return double{in_.number<float>(field)};
      case ValueType::kF64: return in_.number<double>(field);
      case ValueType::kString: return in_.text(field);
      default: return in_.number<int64_t>(field);
    }
  }

  ValueType read_type(const std::string& field) {
    const auto type = in_.number<uint32_t>(field);
    if (type > static_cast<uint32_t>(ValueType::kF64)) in_.damaged(strf("{} has the unknown type {}", field, type));
    return static_cast<ValueType>(type);
  }

  void read_value(ValueType type, const std::string& field, GgufValue& value, int depth) {
    items_++;
    check_limits();
    if (type != ValueType::kArray) {
      value.items.push_back(read_scalar(type, field));
      return;
    }
    if (depth == kMaxArrayDepth) in_.damaged(strf("{} nests arrays more than {} deep", field, kMaxArrayDepth));
    value.is_array = true;
    const ValueType item = read_type(field);
    const auto count = in_.number<uint64_t>(field);
    if (count > in_.remaining()) in_.damaged(strf("it ends inside {}, an array of {} items", field, count));
    for (uint64_t i = 0; i < count; i++) read_value(item, field, value, depth + 1);
  }

  void read_key(uint64_t index) {
    const std::string_view key = in_.text(strf("the name of metadata key {}", index));
    const std::string field = strf("'{}'", printable(key));
    const auto [entry, fresh] = file_.metadata.try_emplace(key);
    if (!fresh) in_.damaged(strf("the key {} appears twice", field));
    read_value(read_type(field), field, entry->second, 0);
  }

  /// Returns the tensor's offset in the data section.
  uint64_t read_tensor(uint64_t index) {
    check_limits();
    GgufTensor& tensor = file_.tensors.emplace_back();
    tensor.name = in_.text(strf("the name of tensor {}", index));
    const std::string field = strf("tensor '{}'", printable(tensor.name));
    if (!names_.insert(tensor.name).second) in_.damaged(strf("{} appears twice", field));
    const auto rank = in_.number<uint32_t>(field);
    if (rank > kMaxGgufRank) in_.damaged(strf("{} has {} dimensions", field, rank));
    for (uint32_t axis = 0; axis < rank; axis++) tensor.shape.insert(tensor.shape.begin(), in_.number<int64_t>(field));
    if (std::ranges::any_of(tensor.shape, [](int64_t n) { return n < 0 || n > kMaxElements; }) ||
        element_count(tensor.shape) > kMaxElements)
      in_.damaged(strf("{} has the shape [{}], past the limit of 2^44 elements", field, join(tensor.shape)));
    tensor.type_number = in_.number<uint32_t>(field);
    for (const TypeInfo& row : all_types())
      if (row.gguf == int64_t{tensor.type_number}) tensor.type = row.type;
    if (tensor.type && (rank == 0 ? 1 : tensor.shape.back()) % info(*tensor.type).block != 0)
      in_.damaged(strf("the rows of {} are not whole {} blocks", field, name_of(*tensor.type)));
    return in_.number<uint64_t>(field);
  }

  int64_t alignment() const {
    const auto entry = file_.metadata.find("general.alignment");
    if (entry == file_.metadata.end()) return kDefaultAlignment;
    const int64_t* value = entry->second.is_array ? nullptr : std::get_if<int64_t>(entry->second.items.data());
    if (!value || *value <= 0 || *value > int64_t{1} << 30)
      in_.damaged("'general.alignment' is not a positive integer");
    return *value;
  }

  void locate(GgufTensor& tensor, uint64_t offset, int64_t step, std::string_view data) const {
    const uint64_t size = tensor.type ? bytes_of(*tensor.type, element_count(tensor.shape)) : 0;
    if (offset % step != 0) in_.damaged(strf("the offset of tensor '{}' is not aligned", printable(tensor.name)));
    if (offset > data.size() || size > data.size() - offset)
      in_.damaged(strf("it ends inside the data of tensor '{}'", printable(tensor.name)));
    tensor.bytes = data.substr(offset, size);
  }

  std::string_view bytes_;
  ByteReader in_;
  Gguf file_;
  std::set<std::string_view> names_;
  size_t items_ = 0;
};

}  // namespace

std::string GgufTensor::type_name() const {
  static const std::map<uint32_t, std::string_view> kLacking = {{9, "Q8_1"},      {15, "Q8_K"},     {31, "Q4_0_4_4"},
                                                                {32, "Q4_0_4_8"}, {33, "Q4_0_8_8"}, {34, "TQ1_0"},
                                                                {35, "TQ2_0"},    {41, "Q1_0"},     {42, "Q2_0"}};
  if (type) return std::string(name_of(*type));
  return kLacking.contains(type_number) ? std::string(kLacking.at(type_number)) : strf("GGUF type {}", type_number);
}

const GgufTensor& Gguf::tensor(std::string_view wanted) const {
  const auto found = std::ranges::find(tensors, wanted, &GgufTensor::name);
  if (found == tensors.end()) {
    std::vector<std::string> names(tensors.size());
    std::ranges::transform(tensors, names.begin(), [](const GgufTensor& t) { return std::string(t.name); });
    refuse("{} has no tensor '{}'; {}", name, printable(wanted), suggest(wanted, names, "it has"));
  }
  if (!found->type)
    refuse("tensor '{}' of {} has {}, which kgen lacks. Quantise the model to another type, such as Q4_K",
           printable(wanted), name, found->type_name());
  return *found;
}

bool looks_like_gguf(std::string_view bytes) { return bytes.starts_with("GGUF"); }

Gguf read_gguf(std::string_view bytes, const std::string& name) {
  if (!looks_like_gguf(bytes))
    fail(Fault::kInvalidArtifact, "{} is not a GGUF file: it does not start with \"GGUF\". Check the download", name);
  return Reader(bytes, name).read();
}

}  // namespace kgen
