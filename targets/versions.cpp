#include "targets/versions.h"

#include <algorithm>
#include <array>

#include "support/error.h"

namespace kgen {
namespace {

constexpr auto kReleases = std::to_array<Release>({
    {{11, 0}, {7, 0}, 450}, {{11, 1}, {7, 1}, 455}, {{11, 2}, {7, 2}, 460}, {{11, 3}, {7, 3}, 465},
    {{11, 4}, {7, 4}, 470}, {{11, 5}, {7, 5}, 495}, {{11, 6}, {7, 6}, 510}, {{11, 7}, {7, 7}, 515},
    {{11, 8}, {7, 8}, 520}, {{12, 0}, {8, 0}, 525}, {{12, 1}, {8, 1}, 530}, {{12, 2}, {8, 2}, 535},
    {{12, 3}, {8, 3}, 545}, {{12, 4}, {8, 4}, 550}, {{12, 5}, {8, 5}, 555}, {{12, 6}, {8, 5}, 560},
    {{12, 7}, {8, 6}, 565}, {{12, 8}, {8, 7}, 570}, {{12, 9}, {8, 8}, 575}, {{13, 0}, {9, 0}, 580},
    {{13, 1}, {9, 1}, 590}, {{13, 2}, {9, 2}, 595}, {{13, 3}, {9, 3}, 610},
});

/// Versions that targets use and that are older than the oldest driver we support.
constexpr auto kEarlyPtx = std::to_array<Version>({{5, 0}, {6, 0}, {6, 1}, {6, 2}, {6, 3}, {6, 4}, {6, 5}});

template <class Test>
const Release& first_where(Test test) {
  const auto found = std::ranges::find_if(kReleases, test);
  return found == kReleases.end() ? kReleases.back() : *found;
}

template <class Test>
const Release* last_where(Test test) {
  const Release* last = nullptr;
  for (const Release& release : kReleases)
    if (test(release)) last = &release;
  return last;
}

}  // namespace

std::string Version::text() const { return strf("{}.{}", major, minor); }

std::optional<Version> Version::parse(std::string_view text) {
  const size_t dot = text.find('.');
  const int64_t first = parse_integer(text.substr(0, dot)).value_or(-1);
  const int64_t second = dot == std::string_view::npos ? 0 : parse_integer(text.substr(dot + 1)).value_or(-1);
  if (first < 0 || first > 9999 || second < 0 || second > 9999) return std::nullopt;
  return Version{static_cast<int>(first), static_cast<int>(second)};
}

std::span<const Release> releases() { return kReleases; }

Version newest_ptx(Version cuda) {
  const Release* release = last_where([&](const Release& r) { return r.cuda <= cuda; });
  return release ? release->ptx : kEarlyPtx.front();
}

const Release& first_release_with(Version ptx) {
  return first_where([&](const Release& r) { return r.ptx >= ptx; });
}

const Release& first_release_of(int cuda_major) {
  return first_where([&](const Release& r) { return r.cuda.major >= cuda_major; });
}

bool ptx_version_exists(Version ptx) {
  return std::ranges::count(kEarlyPtx, ptx) > 0 || first_release_with(ptx).ptx == ptx;
}

Version parse_ptx_version(std::string_view text) {
  const std::optional<Version> version = Version::parse(text);
  if (version && ptx_version_exists(*version)) return *version;
  refuse(
      "there is no PTX version '{}'. Use 5.0, 6.0 to 6.5, 7.0 to 7.8, 8.0 to 8.8 or 9.0 to {}, or leave "
      "--ptx-version out for the lowest that works",
      printable(text), kReleases.back().ptx.text());
}

const Release& parse_driver(std::string_view text) {
  const std::string number = lower_case(text.substr(0, text.find('.', text.find('.') + 1)));
  const std::optional<Version> version = Version::parse(std::string_view(number).substr(number.starts_with('r')));
  const Release* release = last_where([&](const Release& r) {
    return version && (version->major < 100 ? r.cuda <= *version : r.driver <= version->major);
  });
  if (release) return *release;
  refuse("'{}' is not a driver that kgen supports. Give a driver from {} on, such as 535, or a CUDA version from {} on",
         printable(text), kReleases.front().driver, kReleases.front().cuda.text());
}

}  // namespace kgen
