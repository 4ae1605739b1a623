// The headers that most sources use and that are slow to parse. Precompiled.cmake puts them before every source.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>
#include <deque>
#include <filesystem>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#ifdef KGEN_PRECOMPILE_GMOCK
#include <gmock/gmock.h>
#endif
