// Source under test, compiled for every family of targets and run on the simulator and, if there is one, on the card.
#pragma once

#include <list>

#include "test/common/tool.h"
#include "tools/harness/device_call.h"
#include "tools/harness/verdict.h"

namespace kgen::test {

/// Values of named dimensions. A kernel takes those that it has.
using Dims = std::map<std::string, int64_t>;

inline const std::vector<std::string> kEveryFamily = {"sm_60", "sm_75", "sm_80", "sm_89", "sm_90a", "sm_120"};

// These two share the families out among a test's cases. Three turns in a row cover them all.

/// For code that depends on the tensor cores: every kind of them, but only one of the three families with the wide mma.
std::vector<std::string> each_kind_of_core(size_t turn);
/// For code that hardly depends on the family: an older and a newer one.
std::vector<std::string> two_families(size_t turn);

class Subject {
 public:
  /// One image of the source on one device.
  struct Place {
    std::string name;
    Device device;
    Bundle bundle;
    const Place* twin = nullptr;  ///< For the card: the simulator with the same image.

    CallData run(const OpKernel& kernel, const CallData& inputs) const;
  };

  /// With a card, the families that it cannot run are left out. If that is all of them, the test counts as skipped.
  explicit Subject(const std::string& source, const std::string& flags = "",
                   const std::vector<std::string>& families = kEveryFamily, int sms = 3);

  const OpKernel& kernel() const { return kernels_.at(0); }
  const std::list<Place>& places() const { return places_; }
  CallData seeded(const Dims& dims = {}) const { return seeded(kernel(), dims); }

  /// Every place against the reference, and the card against the simulator.
  void expect_matches(const CallData& inputs) const { expect_matches(kernel(), inputs); }
  /// The same for every kernel of the source, with seeded inputs of each shape.
  void expect_all_match(const std::vector<Dims>& shapes = {{}}) const;
  /// Gives `expect` the last parameter as each place leaves it.
  void expect_result(const CallData& inputs, const std::function<void(const std::vector<double>&)>& expect) const;

 private:
  static CallData seeded(const OpKernel& kernel, const Dims& dims);
  void expect_matches(const OpKernel& kernel, const CallData& inputs) const;

  std::vector<OpKernel> kernels_;
  std::list<Place> places_;
};

/// One kernel for each type, from a pattern in which `$` stands for its name.
std::string for_types(const std::string& pattern, const std::vector<DType>& types);
std::vector<DType> types_where(const std::function<bool(DType)>& wanted);
std::vector<DType> float_types();  ///< Block formats too.

/// Replaces a tensor's elements. Fewer values than it has are repeated.
void assign(HostTensor& tensor, const std::vector<double>& values);

}  // namespace kgen::test
