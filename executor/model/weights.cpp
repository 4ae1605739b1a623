#include "executor/model/weights.h"

#include <atomic>
#include <mutex>

#include "support/parallel.h"

namespace kgen {

int64_t Weights::add(std::string_view bytes) {
  constexpr int64_t kPiece = 16 << 20;
  const int64_t offset = layout_.take(std::ssize(bytes));
  for (int64_t done = 0; done < std::ssize(bytes); done += kPiece)
    pieces_.push_back({offset + done, bytes.substr(done, kPiece)});
  return offset;
}

void Weights::upload(kgen_device device, const std::function<void(size_t)>& copied) {
  constexpr int kMostThreads = 8;  // More do not fill the bus further.
  buffer_ = Buffer(device, bytes());
  start_ = buffer_.pointer<char>();
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  parallel_for(std::min(core_count(), kMostThreads), [&](size_t) {
    const Stream stream(device);
    for (size_t i = next++; i < pieces_.size(); i = next++) {
      buffer_.write(pieces_[i].bytes.data(), pieces_[i].bytes.size(), stream, pieces_[i].offset);
      const std::scoped_lock lock(mutex);
      copied(round_up(std::ssize(pieces_[i].bytes), kRangeAlignment));
    }
    stream.synchronize();
  });
}

}  // namespace kgen
