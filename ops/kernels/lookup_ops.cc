// Derived features. Each table has a run of `members`, of `keys`, and of `values` with one row
// more.
#include "core/base/span.h"
#include "core/data/lookup.h"
#include "kernels/arguments.h"

namespace tfbt {
namespace {

void LookUpRows(Call& call) {
  const Span<int64_t> members = call.Input<int64_t>("members", {Call::kAny, 2});
  const Span<int64_t> keys = call.Vector<int64_t>("keys");
  const Span<double> cuts = call.Vector<double>("cuts");
  const Span<int64_t> member_splits = call.Vector<int64_t>("member_splits"),
                      key_splits = call.Vector<int64_t>("key_splits"),
                      cut_splits = call.Vector<int64_t>("cut_splits");
  const int64_t num_tables = member_splits.size() - 1;
  CheckSplits(member_splits, num_tables, members.size() / 2, "member_splits");
  CheckSplits(key_splits, num_tables, keys.size(), "key_splits");
  CheckSplits(cut_splits, members.size() / 2, cuts.size(), "cut_splits");
  const Span<float> values = call.Input<float>("values", {keys.size() + num_tables, Call::kAny});
  const int64_t width = call.Dim("values", 1);
  std::vector<LookupTable> tables(num_tables);
  for (int64_t t = 0; t < num_tables; ++t) {
    for (int64_t m = member_splits[t]; m < member_splits[t + 1]; ++m) {
      tables[t].members.push_back(
          {members[2 * m], members[2 * m + 1], cuts.Slice(cut_splits[m], cut_splits[m + 1])});
    }
    tables[t].keys = keys.Slice(key_splits[t], key_splits[t + 1]);
    tables[t].values = values.data() + (key_splits[t] + t) * width;
  }
  const Batch batch = ReadDense(call);
  LookUp(tables, width, batch, call.Output<float>("found", {batch.num_rows, num_tables * width}));
}
const Op<LookUpRows> look_up({"TfbtLookUp",
                              Specs{"dense: T", "members: int64", "member_splits: int64",
                                    "cuts: double", "cut_splits: int64", "keys: int64",
                                    "key_splits: int64", "values: float"} +
                                  ThreadsSpec(),
                              {"found: float"}});

}  // namespace
}  // namespace tfbt
