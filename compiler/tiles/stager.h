// Brings units from global to shared memory while the block computes, on targets that have no bulk copies. They travel
// by cp.async, or else wait in registers until they land.
#pragma once

#include "compiler/tiles/shared_tile.h"

namespace kgen {

class Stager {
 public:
  Stager(Frame& k, bool asynchronous) : k_(k), asynchronous_(asynchronous) {}

  /// Where `active`, starts a unit's way to `to`. One that is not `inside` is not read, and becomes zeros.
  void copy(const Value& to, const Address& from, const Value& active, const Value& inside = true);
  /// The same for four words that the thread has computed. They always wait in registers.
  void put(const Value& to, const Values& words, const Value& active);
  /// Ends a batch of copies.
  void commit();

  /// Stores what waits in registers. Nobody may still be reading those places.
  void land();
  /// Waits for the thread's own batches, but for the `newest`. A barrier then makes them everybody's.
  void await_all_but(int newest);

 private:
  struct Waiting {
    Value to;
    Values words;
    Value active;
  };

  Frame& k_;
  bool asynchronous_;
  std::vector<Waiting> waiting_;
};

}  // namespace kgen
