// The input of products with block weights, rounded to 8 bits by a launch of its own.
//
// Columns come in chunks of 128. A chunk has a record for each row, so a tile's part of it is one run of bytes: 128
// levels, and then four scales. A second plane has each record's totals, for the formats with a minimum.
#pragma once

#include "compiler/schedules/gemm/token_order.h"

namespace kgen {

class QuantisedInput {
 public:
  static constexpr int kChunk = 128;
  /// An odd number of units, so that the same unit of eight records lies in different banks.
  static constexpr int kRecordBytes = kChunk + 16;
  /// An f16 for each 16 columns, which is the mean of their scaled levels.
  static constexpr int kTotalsBytes = 16;
  static constexpr int kMeanOf = 16;

  /// It adds the launch, and holds workspace while it lives.
  QuantisedInput(const Case& c, const Products& p, const TokenOrder& order);
  QuantisedInput(const QuantisedInput&) = delete;
  QuantisedInput& operator=(const QuantisedInput&) = delete;
  ~QuantisedInput();

  Address record(Frame& k, const Value& chunk, const Value& row) const;
  Address totals(Frame& k, const Value& chunk, const Value& row) const;
  /// One f32 for each row, by which its sums are still to be multiplied.
  Expr factors() const { return slot_.address + records() * (kRecordBytes + kTotalsBytes); }

 private:
  Expr records() const { return length_ / kChunk * rows_; }
  Value number(Frame& k, const Value& chunk, const Value& row) const;
  void write(Frame& k, const Index& at, const Values& x) const;

  Case case_;
  Expr rows_;
  Expr length_;
  Workspace::Slot slot_;
};

}  // namespace kgen
