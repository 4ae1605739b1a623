#include "formats/npy.h"

#include <algorithm>

#include "formats/dim.h"
#include "support/bytes.h"

namespace kgen {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct Header {
  std::string code;  ///< Such as "f4".
  bool big_endian = false;
  bool column_major = false;
  std::vector<int64_t> shape;
};

std::string numpy_name(std::string_view code) {
  const int64_t bits = std::clamp<int64_t>(parse_integer(code.substr(1)).value_or(0), 0, 64) * 8;
  switch (bits == 0 ? '?' : code[0]) {
    case 'f': return strf("float{}", bits);
    case 'i': return strf("int{}", bits);
    case 'u': return strf("uint{}", bits);
    case 'b': return "bool";
    default: return strf("'{}'", printable(code));
  }
}

/// The text after `key` in the header's Python dictionary.
std::string_view value_of(std::string_view dictionary, std::string_view key, const ByteReader& in) {
  const size_t colon = dictionary.find(':', dictionary.find(key));
  const size_t value = colon == std::string_view::npos ? colon : dictionary.find_first_not_of(' ', colon + 1);
  if (value == std::string_view::npos) in.damaged(strf("its header has no '{}'", key));
  return dictionary.substr(value);
}

Header read_header(ByteReader& in) {
  const auto major = in.number<uint8_t>("the version");
  in.take(1, "the version");
  const uint32_t size = major == 1 ? in.number<uint16_t>("the header") : in.number<uint32_t>("the header");
  const std::string_view dictionary = in.take(size, "the header");

  Header header;
  const std::string_view type = value_of(dictionary, "descr", in);
  const size_t type_end = type.find(type[0], 1);
  const bool plain = type[0] != '[' && type_end != std::string_view::npos && type_end >= 3;
  header.code = plain ? type.substr(2, type_end - 2) : "records";
  header.big_endian = plain && type[1] == '>';
  header.column_major = value_of(dictionary, "fortran_order", in).starts_with("True");
  const std::string_view shape = value_of(dictionary, "shape", in);
  if (!shape.starts_with('(') || shape.find(')') == std::string_view::npos) in.damaged("its shape is not a tuple");
  for (const std::string& word : split(shape.substr(1, shape.find(')') - 1), ", L")) {
    header.shape.push_back(parse_integer(word).value_or(-1));
    if (header.shape.back() < 0 || header.shape.back() > kMaxElements || header.shape.size() > kMaxRank)
      in.damaged(strf("its shape is not up to {} numbers from 0 to 2^44", kMaxRank));
  }
  return header;
}

std::string to_row_major(std::string_view data, const std::vector<int64_t>& shape, int64_t item) {
  std::string result(data.size(), '\0');
  for (int64_t to = 0; to * item < std::ssize(data); to++) {
    int64_t rest = to;
    int64_t from = 0;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) from = from * shape[axis] + rest % shape[axis];
    data.copy(&result[to * item], item, from * item);
  }
  return result;
}

}  // namespace

std::string numpy_name(DType type) { return numpy_name(info(type).npy); }

HostTensor read_npy(std::string_view bytes, DType type, const std::string& name) {
  if (!bytes.starts_with(kMagic)) refuse("{} is not a .npy file. Write it with numpy.save", name);
  ByteReader in(bytes.substr(kMagic.size()), name);
  const Header header = read_header(in);
  const TypeInfo& wanted = info(type);
  if (header.code != wanted.npy) {
    const bool raw = wanted.npy[0] == 'u' && !is_integer(type);
    refuse("{} holds {}, but {} is declared. {}", name, numpy_name(header.code), wanted.name,
           raw ? strf("Save the {} bits as {}", wanted.name, numpy_name(type))
               : strf("Save it with .astype('{}')", numpy_name(type)));
  }
  const int64_t item = is_block(type) ? 1 : wanted.bytes;
  const std::string_view data = in.take(saturating_product(element_count(header.shape), item), "the data");

  HostTensor tensor{type, header.shape,
                    header.column_major ? to_row_major(data, header.shape, item) : std::string(data)};
  if (header.big_endian)
    for (auto at = tensor.bytes.begin(); at != tensor.bytes.end(); at += item) std::reverse(at, at + item);
  if (is_block(type)) {
    if (tensor.shape.empty() || tensor.shape.back() % wanted.bytes != 0)
      refuse("{} has shape [{}], but a row of {} is whole blocks of {} bytes. Save it as uint8 [rows, bytes a row]",
             name, join(header.shape), wanted.name, wanted.bytes);
    tensor.shape.back() = tensor.shape.back() / wanted.bytes * wanted.block;
  }
  return tensor;
}

std::string write_npy(const HostTensor& tensor) {
  std::vector<int64_t> shape = tensor.shape;
  if (is_block(tensor.type)) shape.back() = bytes_of(tensor.type, shape.back());
  const std::string_view code = info(tensor.type).npy;
  std::string header = strf("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                            code[1] == '1' ? '|' : '<', code, join(shape), shape.size() == 1 ? "," : "");
  constexpr int64_t kPreamble = 10;  // The format pads it and the header to a multiple of 64 bytes.
  header.resize(round_up(kPreamble + std::ssize(header) + 1, 64) - kPreamble, ' ');
  header.back() = '\n';
  ByteWriter out;
  out.raw(kMagic);
  out.number<uint16_t>(1);
  out.number(static_cast<uint16_t>(header.size()));
  out.raw(header);
  return out.bytes() + tensor.bytes;
}

}  // namespace kgen
