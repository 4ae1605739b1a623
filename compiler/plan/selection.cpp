#include "compiler/plan/selection.h"

namespace kgen {
namespace {

Offer ask(const Schedule& schedule, const Case& c, const Step& step) {
  if (!c.has(schedule.needs))
    return Offer::decline(strf("it needs {}, which this target or PTX version lacks", info(schedule.needs).name));
  if (schedule.tuned && c.choose("portable", 0) == 1) return Offer::decline("portable=1 is pinned");
  if (std::ranges::any_of(step, [&](const Group& group) { return group.needs > schedule.gives; }))
    return Offer::decline("it cannot turn or store its results");
  return schedule.offer(c, step);
}

LaunchNote describe(const Lowering& lowering, const Step& step) {
  const OpKernel& kernel = lowering.kernel;
  LaunchNote note{.line = kernel[step[0].anchors.empty() ? step[0].root : step[0].anchors[0]].line};
  std::set<NodeId> touched;
  for (const Group& group : step) {
    for (const NodeId id : members_of(kernel, lowering.fusion, group)) note.lines.insert(kernel[id].line);
    for (const Read& read : reads_of(kernel, lowering.fusion, group)) touched.insert(read.node);
    const Node& root = kernel[group.root];
    if (root.is(Access::kEffect)) continue;
    touched.insert(group.root);
    const auto storage = lowering.storage.find(group.root);
    if (storage == lowering.storage.end() || !storage->second.parameter)
      note.workspace_bytes = note.workspace_bytes + bytes_of(root.type, root.shape);
  }
  for (const NodeId id : touched) note.bytes = note.bytes + bytes_of(kernel[id].type, kernel[id].shape);
  return note;
}

void select_for(const ScheduleTable& table, const Task& task, const Step& step, std::vector<Selection>& selections) {
  LaunchNote note = describe(task.calls.lowering(), step);
  Case rest = task.calls;
  for (const Schedule& schedule : table.rows) {
    if (!rest.possible()) return;
    if (std::ranges::count(schedule.works, task.work) == 0) continue;
    Offer offer = ask(schedule, rest, step);
    note.schedule = schedule.name;
    if (offer.when.number() != 0)
      selections.push_back({&schedule, rest.where(offer.when), std::move(offer.build), note});
    rest = rest.where(negation(offer.when));
    note.fallback |= task.large && !offer.remedy.empty();
    note.declined.push_back({.schedule = schedule.name, .why = offer.why_not, .remedy = offer.remedy});
  }
  ensure(!rest.possible(), "no schedule takes a step");
}

}  // namespace

std::vector<Selection> select_schedules(const ScheduleTable& table, const Case& c, const Step& step) {
  std::vector<Selection> selections;
  for (const Task& task : table.tasks_of(c, step))
    if (task.calls.possible()) select_for(table, task, step, selections);
  return selections;
}

}  // namespace kgen
