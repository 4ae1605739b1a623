// The parts of the table of instructions.
#pragma once

#include "ir/thread/thread.h"

namespace kgen {

using Rows = std::vector<Opcode>;

inline void append(Rows& rows, std::initializer_list<Opcode> more) { rows.insert(rows.end(), more); }

/// "{%2, %3}" for two registers, counting on from `next`.
inline std::string registers(int& next, int count) {
  std::string list;
  for (int i = 0; i < count; i++) list += (i == 0 ? "%" : ", %") + std::to_string(next++);
  return "{" + list + "}";
}

/// cp.async, bulk and tile copies, mbarriers and clusters.
void add_asynchronous_copies(Rows& rows);
/// mma, ldmatrix and wgmma.
void add_tensor_cores(Rows& rows);

}  // namespace kgen
