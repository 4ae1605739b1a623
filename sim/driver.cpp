// The exported functions for starting up, errors, cards, contexts and memory.
#include "sim/driver.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "support/files.h"
#include "support/text.h"

using namespace kgen;
using namespace kgen::sim;

namespace {

void inject_failure(std::string_view name) {
  Driver& d = driver();
  if (d.calls_before_failure >= 0 && d.calls_before_failure-- == 0)
    throw Failure(d.injected, strf("a failure injected into {}", name));
  if (this_thread().contexts.empty()) return;
  Card& card = *this_thread().contexts.back();
  CardOptions& o = card.options;
  if (o.failure == cu::kSuccess || !lower_case(name).starts_with(o.failing_function) || o.calls_before_failure-- != 0)
    return;
  const Failure failure(o.failure, strf("a failure injected into {}", name));
  if (cu::is_sticky(o.failure)) card.fault = failure;
  throw Failure(failure);
}

Card& card_at(int ordinal) {
  if (ordinal < 0 || ordinal >= std::ssize(driver().cards)) throw Failure(cu::kInvalidDevice, "there is no such card");
  return *driver().cards[ordinal];
}

int find_or_add_card(const std::string& description) {
  std::vector<std::unique_ptr<Card>>& cards = driver().cards;
  for (const std::unique_ptr<Card>& card : cards)
    if (card->description == description) return card->ordinal;
  return cards.emplace_back(std::make_unique<Card>(static_cast<int>(cards.size()), description))->ordinal;
}

/// In place of libcuda.so.1, the simulator plays the cards in KGEN_SIM_CARDS, which are separated by semicolons.
void add_default_cards() {
  if (!driver().cards.empty()) return;
  for (const std::string& description : split(environment("KGEN_SIM_CARDS"), ";")) find_or_add_card(description);
  if (driver().cards.empty()) find_or_add_card("");
}

const char* result_name(cu::Result result) {
#define KGEN_NAME(name, value, cuda_name) \
  if (result == (value)) return #cuda_name;
  KGEN_DRIVER_RESULTS(KGEN_NAME)
#undef KGEN_NAME
  return nullptr;
}

bool host_is_capable() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return true;
#endif
}

cu::Result locked(const std::function<void()>& body) {
  const std::scoped_lock lock(driver().mutex);
  try {
    body();
    return cu::kSuccess;
  } catch (const Failure& failure) {
    this_thread().last_failure = failure;
    return failure.result;
  } catch (const std::bad_alloc&) {
    return cu::kOutOfMemory;
  }
}

}  // namespace

namespace kgen::sim {

Driver& driver() {
  static auto* const kDriver = new Driver;  // Never destroyed, since programs release things as they exit.
  return *kDriver;
}

ThreadState& this_thread() {
  // A destructor would run before those of the program's own static objects, which may still call the driver.
  static const pthread_key_t kKey = [] {
    pthread_key_t key{};
    pthread_key_create(&key, [](void* state) { delete static_cast<ThreadState*>(state); });
    return key;
  }();
  if (!pthread_getspecific(kKey)) pthread_setspecific(kKey, new ThreadState);
  return *static_cast<ThreadState*>(pthread_getspecific(kKey));
}

cu::Result call(std::string_view name, const std::function<void()>& body) {
  return locked([&] { inject_failure(name), body(); });
}

cu::Result release_call(std::string_view name, const std::function<void()>& body) {
  return locked([&] { body(), inject_failure(name); });
}

Card& current_card() {
  if (this_thread().contexts.empty()) throw Failure(cu::kInvalidContext, "this thread has no current context");
  Card& card = *this_thread().contexts.back();
  if (card.fault) throw Failure(*card.fault);
  return card;
}

}  // namespace kgen::sim

int64_t kgenSimFailCall(int64_t calls, cu::Result result) {
  const std::scoped_lock lock(driver().mutex);
  driver().injected = result;
  return std::exchange(driver().calls_before_failure, calls);
}

int64_t kgenSimLiveObjects() {
  Driver& d = driver();
  const std::scoped_lock lock(d.mutex);
  size_t count = d.modules.objects.size() + d.streams.objects.size() + d.events.objects.size() +
                 d.graphs.objects.size() + d.executables.objects.size() + d.pinned.size();
  for (const std::unique_ptr<Card>& card : d.cards) count += card->memory.count() + card->references;
  return static_cast<int64_t>(count);
}

cu::Result kgenSimDevice(const char* options, int* ordinal) {
  return locked([&] { *ordinal = find_or_add_card(lower_case(options)); });
}

cu::Result kgenSimCubinSource(const char* ptx) {
  return locked([&] { this_thread().cubin_source = ptx; });
}

cu::Result cuInit(unsigned /*flags*/) {
  return call(__func__, [] {
    if (!host_is_capable()) throw Failure(cu::kNotSupported, "the simulator needs a processor with AVX2 and FMA");
    if (const std::optional<int64_t> result = parse_integer(environment("KGEN_SIM_INIT")))
      throw Failure(static_cast<int>(*result), "set by KGEN_SIM_INIT");
  });
}

cu::Result cuDriverGetVersion(int* version) {
  return call(__func__, [&] {
    add_default_cards();
    const Version cuda = (this_thread().contexts.empty() ? card_at(0) : *this_thread().contexts.back()).options.cuda;
    *version = cuda.major * 1000 + cuda.minor * 10;
  });
}

cu::Result cuGetErrorName(cu::Result result, const char** name) {
  return (*name = result_name(result)) ? cu::kSuccess : cu::kInvalidValue;
}

cu::Result cuGetErrorString(cu::Result result, const char** text) {
  const std::optional<Failure>& last = this_thread().last_failure;
  *text = last && last->result == result ? last->what() : "simulated error";
  return cu::kSuccess;
}

cu::Result cuDeviceGetCount(int* count) {
  return call(__func__, [&] { add_default_cards(), *count = static_cast<int>(driver().cards.size()); });
}

cu::Result cuDeviceGet(int* device, int ordinal) {
  return call(__func__, [&] { add_default_cards(), *device = card_at(ordinal).ordinal; });
}

cu::Result cuDeviceGetName(char* name, int size, int device) {
  return call(__func__, [&] { name[std::string("kgen simulator").copy(name, size - 1)] = 0, card_at(device); });
}

cu::Result cuDeviceGetAttribute(int* value, int which, int device) {
  return call(__func__, [&] { *value = card_at(device).attribute(which); });
}

cu::Result cuDevicePrimaryCtxRetain(cu::Context* context, int device) {
  return call(__func__,
              [&] { card_at(device).references++, *context = reinterpret_cast<cu::Context>(&card_at(device)); });
}

cu::Result cuDevicePrimaryCtxRelease_v2(int device) {
  return release_call(__func__, [&] {
    Card& card = card_at(device);
    if (card.references == 0) throw Failure(cu::kInvalidContext, "the context is not retained");
    if (--card.references == 0) card.fault.reset();
  });
}

cu::Result cuCtxGetCurrent(cu::Context* context) {
  return call(__func__, [&] {
    *context = this_thread().contexts.empty() ? nullptr : reinterpret_cast<cu::Context>(this_thread().contexts.back());
  });
}

cu::Result cuCtxGetDevice(int* device) {
  return call(__func__, [&] { *device = current_card().ordinal; });
}

cu::Result cuCtxPushCurrent_v2(cu::Context context) {
  return call(__func__, [&] { this_thread().contexts.push_back(reinterpret_cast<Card*>(context)); });
}

cu::Result cuCtxPopCurrent_v2(cu::Context* context) {
  return release_call(__func__, [&] {
    if (this_thread().contexts.empty()) throw Failure(cu::kInvalidContext, "this thread has no current context");
    if (context) *context = reinterpret_cast<cu::Context>(this_thread().contexts.back());
    this_thread().contexts.pop_back();
  });
}

cu::Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  return call(__func__, [&] {
    const Card& card = current_card();
    *total = card.memory.capacity();
    *free = *total - card.memory.used();
    // On an integrated card the host's page cache counts as used, though an allocation can take its place.
    if (card.options.integrated) *free /= 8;
  });
}

cu::Result cuMemAlloc_v2(cu::Pointer* address, size_t bytes) {
  return call(__func__, [&] {
    check_capture_allows();
    if (bytes == 0) throw Failure(cu::kInvalidValue, "an allocation of 0 bytes");
    *address = current_card().memory.allocate(bytes);
    if (*address == 0) throw Failure(cu::kOutOfMemory, "out of memory");
  });
}

cu::Result cuMemFree_v2(cu::Pointer address) {
  return release_call(__func__, [&] {
    check_capture_allows();
    if (std::ranges::none_of(driver().cards,
                             [&](const std::unique_ptr<Card>& card) { return card->memory.free(address); }))
      throw Failure(cu::kInvalidValue, "this is not the start of an allocation");
  });
}

cu::Result cuMemHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return call(__func__, [&] {
    current_card(), check_capture_allows();
    std::vector<char> memory(bytes);
    *pointer = memory.data();
    driver().pinned[*pointer] = std::move(memory);
  });
}

cu::Result cuMemFreeHost(void* pointer) {
  return release_call(__func__, [&] { check_capture_allows(), driver().pinned.erase(pointer); });
}

namespace {

/// A copy or a fill follows all launches before it. Its range is checked as it is enqueued.
cu::Result transfer(std::string_view name, cu::Stream stream, cu::Pointer address, size_t bytes,
                    const std::function<void(Card&, char*)>& move) {
  return call(name, [&] {
    Card& card = current_card();
    card.host_view(address, bytes);
    enqueue(stream, [=, &card] { card.drain(), move(card, card.host_view(address, bytes)); });
  });
}

}  // namespace

cu::Result cuMemcpyHtoDAsync_v2(cu::Pointer to, const void* from, size_t bytes, cu::Stream stream) {
  return transfer(__func__, stream, to, bytes, [=](Card&, char* view) { std::memcpy(view, from, bytes); });
}

cu::Result cuMemcpyDtoHAsync_v2(void* to, cu::Pointer from, size_t bytes, cu::Stream stream) {
  return transfer(__func__, stream, from, bytes, [=](Card&, const char* view) { std::memcpy(to, view, bytes); });
}

cu::Result cuMemcpyDtoDAsync_v2(cu::Pointer to, cu::Pointer from, size_t bytes, cu::Stream stream) {
  return transfer(__func__, stream, to, bytes,
                  [=](Card& card, char* view) { std::memmove(view, card.host_view(from, bytes), bytes); });
}

cu::Result cuMemsetD8Async(cu::Pointer to, unsigned char value, size_t bytes, cu::Stream stream) {
  return transfer(__func__, stream, to, bytes, [=](Card&, char* view) { std::memset(view, value, bytes); });
}
