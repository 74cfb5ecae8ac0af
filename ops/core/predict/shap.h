// Exact path-dependent Shapley values of an ensemble, by Gauss-Legendre quadrature.
//
// A leaf's worth to a coalition is its value times one factor for each player on its path: s (1 if
// the row passes all of that player's tests there, else 0) for a member, and z (the share of the
// cover that passes them) for the rest. Player i's Shapley value in that game is
//
//   value * integral over t in [0, 1] of (s_i - z_i) * product over j != i of (s_j t + z_j (1 - t))
//
// With d players on the path the integrand has degree d - 1, so ceil(d / 2) points give it exactly.
// Products are carried down the tree and their sums back up, which takes O(nodes * d) for a row
// where the textbook algorithm takes O(nodes * d^2), and has no branch that depends on the row.
//
// The interaction index of i and j is the same integral with both of their factors replaced so.
// All pairs then take O(nodes * d^2).
#pragma once

#include "core/predict/walks.h"

namespace tfbt {

void ExplainByCovers(const Walks& walks, const Batch& batch, Credits out);

}  // namespace tfbt
