// Tensor maps, and the copies of their boxes between global and shared memory.
#include <cstring>

#include "sim/driver.h"
#include "sim/statement.h"
#include "support/bytes.h"
#include "support/text.h"

namespace kgen::sim {
namespace {

constexpr uint32_t kMostAxes = 5;
constexpr uint32_t kSwizzleBytes = 128;
constexpr uint32_t kSeal = 0x50414d54;

/// What the simulator keeps in a CUtensorMap.
struct Map {
  uint64_t address;
  std::array<uint64_t, kMostAxes> sizes, strides;
  std::array<uint16_t, kMostAxes> box;
  uint32_t seal, rank;
  bool swizzled, tf32;

  uint32_t row_bytes() const { return box[0] * strides[0]; }
  uint32_t bytes() const {
    uint32_t total = row_bytes();
    for (uint32_t axis = 1; axis < rank; axis++) total *= box[axis];
    return total;
  }
};
static_assert(sizeof(Map) <= sizeof(cu::TensorMap));

/// One box, for one lane.
class Box {
 public:
  Box(Warp& w, int lane, const Address& map, const std::vector<Register>& coordinates, uint64_t shared)
      : w_(w),
        lane_(lane),
        shared_(shared),
        map_(read_as<Map>(
            w.memory(Space::kGeneric, map.at(w, lane), sizeof(cu::TensorMap), lane, RaceDetector::kRead))) {
    if (map_.seal != kSeal || map_.rank != coordinates.size())
      w.fault(cu::kIllegalInstruction, lane, "this is not a tensor map with as many axes as the copy has coordinates");
    for (size_t axis = 0; axis < coordinates.size(); axis++)
      start_[axis] = static_cast<int32_t>(w.get(coordinates[axis], lane));
    if (shared % kSwizzleBytes != 0 || start_[0] * map_.strides[0] % 16 != 0)
      w.fault(cu::kMisaligned, lane, "a tile must start on 128 bytes of shared memory and on 16 bytes of its tensor");
  }

  const Map& map() const { return map_; }

  /// Visits the pieces that lie within the tensor, with their offsets in shared memory.
  void for_each_piece(RaceDetector::Kind kind,
                      const std::function<void(char* global, uint32_t offset, uint32_t bytes)>& visit) const {
    const auto size = static_cast<int64_t>(map_.strides[0]);
    const int64_t first = std::max<int64_t>(-start_[0], 0) * size;
    const int64_t end = std::min<int64_t>(static_cast<int64_t>(map_.sizes[0]) - start_[0], map_.box[0]) * size;
    for (uint32_t row = 0; first < end && row < map_.bytes() / map_.row_bytes(); row++) {
      uint64_t address = map_.address + start_[0] * size;
      bool inside = true;
      for (uint32_t axis = 1, rest = row; axis < map_.rank; rest /= map_.box[axis++]) {
        const auto index = static_cast<uint64_t>(start_[axis] + rest % map_.box[axis]);
        inside &= index < map_.sizes[axis];
        address += index * map_.strides[axis];
      }
      for (int64_t byte = first; inside && byte < end; byte += 16) {
        const auto bytes = static_cast<uint32_t>(std::min<int64_t>(end - byte, 16));
        w_.memory(Space::kGlobal, address + byte + bytes - 1, 1, lane_, kind);
        const auto offset = static_cast<uint32_t>(row * map_.row_bytes() + byte);
        visit(w_.memory(Space::kGlobal, address + byte, 1, lane_, kind),
              map_.swizzled ? offset ^ (shared_ + offset) / kSwizzleBytes % 8 * 16 : offset, bytes);
      }
    }
  }

 private:
  Warp& w_;
  int lane_;
  uint64_t shared_;
  Map map_;
  std::array<int64_t, kMostAxes> start_{};
};

void copy_in(Warp& w, int lane, const Box& box, uint32_t to, uint32_t barrier, std::optional<uint32_t> ranks) {
  const uint32_t bytes = box.map().bytes();
  if (w.block.shared_index(to, bytes) < 0)
    w.fault(cu::kIllegalAddress, lane, "a tile goes out of the bounds of shared memory");
  const auto data = std::make_shared<std::vector<char>>(bytes);
  box.for_each_piece(RaceDetector::kRead, [&](const char* from, uint32_t offset, uint32_t size) {
    std::memcpy(&(*data)[offset], from, size);
  });
  for (uint32_t at = 0; box.map().tf32 && at < bytes; at += 4)
    if (const auto bits = read_as<uint32_t>(&(*data)[at]); (bits & 0x7f800000) != 0x7f800000)
      write_as(&(*data)[at], (bits + 0x1000) & 0xffffe000);
  for_each_lane(ranks.value_or(1), [&](int rank) {
    const uint32_t block = ranks ? (rank + 1) << kRankShift : 0;
    w.memory(Space::kShared, to + block, bytes, lane, RaceDetector::kBulkCopyStart);
    w.barrier_at(barrier + block, lane)
        .copies.push_back({to, data->data(), bytes, bytes, w.block.launch.function->ops[w.pc].line, lane, 0, data});
  });
}

}  // namespace

void decode_tile_copy(Statement& s) {
  const std::string_view rank = s.take_any({"1d", "2d", "3d", "4d", "5d"});
  const bool out = s.take("bulk_group");
  s.take("tile"), s.take("L2::cache_hint");
  if (rank.empty() || !s.take("global") || !(out ? s.take("shared::cta") : s.take_copy_destination()) ||
      (!out && !s.take("mbarrier::complete_tx::bytes")))
    s.unknown();
  const std::vector<Syntax>& items = s.operand(out ? 0 : 1).items;
  if (std::ssize(items) != rank[0] - '0' + 1)
    s.reject("it needs a map in a register, and one coordinate for each axis");
  std::vector<Register> coordinates;
  for (const Syntax& item : std::span(items).subspan(1)) coordinates.push_back(s.source(item, kU32));
  const Address map = s.address(out ? 0 : 1);
  const Address shared = s.address(out ? 1 : 0);
  if (out) {
    s.emit([=](Warp& w, Mask mask) {
      for_each_lane(mask, [&](int lane) {
        const Box box(w, lane, map, coordinates, shared.at(w, lane));
        const char* from = w.copies_out.add(w, shared.at(w, lane), box.map().bytes(), lane);
        box.for_each_piece(RaceDetector::kWrite,
                           [&](char* to, uint32_t offset, uint32_t size) { std::memcpy(to, from + offset, size); });
      });
    });
    return;
  }
  const std::optional<Register> ranks = s.take("multicast::cluster") ? std::optional(s.source(3, kU32)) : std::nullopt;
  s.emit([=, barrier = s.address(2)](Warp& w, Mask mask) {
    for_each_lane(mask, [&](int lane) {
      copy_in(w, lane, Box(w, lane, map, coordinates, shared.at(w, lane)), shared.at(w, lane), barrier.at(w, lane),
              ranks ? std::optional<uint32_t>(w.get(*ranks, lane) & 255) : std::nullopt);
    });
  });
}

}  // namespace kgen::sim

kgen::cu::Result cuTensorMapEncodeTiled(kgen::cu::TensorMap* out, int element, uint32_t rank, void* address,
                                        const uint64_t* sizes, const uint64_t* strides, const uint32_t* box,
                                        const uint32_t* /*steps*/, int /*interleave*/, int swizzle, int /*promotion*/,
                                        int /*fill*/) {
  using namespace kgen;
  using namespace kgen::sim;
  return call(__func__, [&] {
    const auto require = [](bool holds, const char* rule) {
      if (!holds) throw Failure(cu::kInvalidValue, strf("a tensor map needs {}", rule));
    };
    Map map{.address = reinterpret_cast<uint64_t>(address),
            .seal = kSeal,
            .rank = rank,
            .swizzled = swizzle != 0,
            .tf32 = element == cu::kMapTf32};
    require(map.address % 16 == 0 && rank >= 1 && rank <= kMostAxes, "an address aligned to 16 bytes, and 1 to 5 axes");
    for (uint32_t axis = 0; axis < rank; axis++) {
      map.sizes[axis] = sizes[axis];
      map.strides[axis] = axis > 0 ? strides[axis - 1] : 1U << std::min(element, 2);
      map.box[axis] = static_cast<uint16_t>(box[axis]);
      require(sizes[axis] - 1 <= UINT32_MAX && box[axis] - 1 < 256,
              "sizes from 1 to 2^32, and a box of 1 to 256 along each");
      require(axis == 0 || (map.strides[axis] % 16 == 0 && map.strides[axis] >> 40 == 0),
              "strides that are multiples of 16, below 2^40");
    }
    require(map.row_bytes() % 16 == 0, "a box whose rows are a multiple of 16 bytes");
    require(swizzle == 0 || (swizzle == cu::kMapSwizzle128 && map.row_bytes() == kSwizzleBytes),
            "rows of 128 bytes to be swizzled by the simulator");
    write_as(out, map);
  });
}
