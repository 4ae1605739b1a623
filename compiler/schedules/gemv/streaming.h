// What the tuned GEMVs share. One block on each SM owns a run of rows of every matrix, and streams it through a ring
// that starts to fill as soon as the previous launch leaves it room, before that launch's results are there.
#pragma once

#include "compiler/schedules/product.h"
#include "compiler/tiles/ring.h"
#include "compiler/tiles/roles.h"
#include "compiler/tiles/shared_tile.h"

namespace kgen {

/// Why these products cannot be streamed, if they cannot.
std::optional<Offer> decline_streaming(const Case& c, const Products& p, bool ring);
/// For the calls in which the card has room for the ring, and the grid for the blocks.
Offer offer_streaming(const Case& c, const Products& p, bool ring, std::function<void(const Case&)> build);

/// Whether the weights are a few small experts. Those are known only after the wait, so nothing is fetched early, and
/// small stages let the arithmetic keep up with their arrival.
bool streams_briefly(const Case& c, const Products& p);

/// The shared memory that a block with a ring may use.
int ring_budget(const Case& c, const Products& p);
/// The ring that fits beside `other_bytes`; empty if two stages do not.
std::optional<Ring::Plan> plan_ring(const Case& c, const Products& p, int other_bytes, int stage_bytes, int copiers,
                                    int consumer_warps);

/// The card puts a block wherever there is room, so two that are small enough may share an SM while another SM has
/// none, and the launch then takes twice as long. A launch prevents that by reserving so much shared memory.
Expr bytes_to_run_alone(const Case& c, const Products& p);

/// Bytes of `columns` elements of a row.
int row_bytes(const Matrix& matrix, int64_t columns);

/// In a grouped product each token has blocks of its own. Those whose results are summed share theirs.
struct BlockShare {
  BlockShare(Frame& k, const Products& p, const Expr& blocks_of_a_token);

  Value token;   ///< The first.
  Value number;  ///< Among the blocks of that token.
  Expr count;
};

/// The rows of a matrix that this block owns.
struct RowRun {
  Value first;
  Value count;
};
/// In whole multiples of `granule`.
RowRun own_rows(Frame& k, const BlockShare& share, const Matrix& matrix, int granule = 1);
/// So many blocks that they fill the SMs evenly and none has more than `most_rows` rows of a matrix. In a grouped
/// product they are those of one token.
Expr streaming_blocks(const Case& c, const Products& p, int most_rows, int blocks_per_sm);

/// The producer warp calls this after its last stage. Memory would be idle from then until the next launch has started
/// its own copies, so it asks L2 for a part of that launch's weights.
void prefetch_next(Frame& k, const Products& p, Ring& ring);
/// The same where the next weights are a stack of experts too. The blocks of a token ask for that token's expert.
void prefetch_next_expert(Frame& k, const Products& p, Ring& ring, const BlockShare& share, const Pick& pick);

/// Fills the ring with the 16-byte units that cover `bytes` bytes at `source`.
void fill_covering(Ring& ring, const Value& offset, const Address& source, const Value& bytes);

}  // namespace kgen
