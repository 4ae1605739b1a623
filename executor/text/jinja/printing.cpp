#include "executor/text/jinja/printing.h"

#include <algorithm>
#include <cmath>

#include "executor/text/jinja/operators.h"
#include "support/text.h"

namespace kgen::jinja {
namespace {

constexpr int kNumberCost = 200;
constexpr int kEscapeCost = 100;

Text number_text(const Value& number) {
  Budget::spend(kNumberCost);
  if (number.is_whole()) return text_from(strf("{}", number.whole()));
  if (std::isnan(number.real())) return U"nan";
  const std::string digits = strf("{}", number.real());
  return text_from(digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits);
}

std::string python_escape(char32_t c, char32_t quote) {
  const auto code = static_cast<uint32_t>(code_of(c));
  if (code == quote || code == '\\') return {'\\', static_cast<char>(code)};
  if (const size_t known = std::u32string_view(U"\n\r\t").find(code); known != std::string::npos)
    return {'\\', "nrt"[known]};
  if (is_printable(c)) return "";
  if (code < 0x100) return strf("\\x{:02x}", code);
  return code < 0x10000 ? strf("\\u{:04x}", code) : strf("\\U{:08x}", code);
}

std::string json_escape(char32_t c, bool ensure_ascii) {
  const auto code = static_cast<uint32_t>(code_of(c));
  if (const size_t known = std::u32string_view(U"\"\\\n\r\t\b\f").find(code); known != std::string::npos)
    return {'\\', "\"\\nrtbf"[known]};
  if (code >= ' ' && (code <= '~' || !ensure_ascii)) return "";
  if (code < 0x10000) return strf("\\u{:04x}", code);
  return strf("\\u{:04x}\\u{:04x}", 0xd800 + ((code - 0x10000) >> 10), 0xdc00 + (code & 0x3ff));
}

/// `escape` gives nothing for a character that stands for itself.
template <class Escape>
void add_quoted(Text& out, const Text& text, char32_t quote, Escape escape) {
  Budget::spend(10 * std::ssize(text));
  out += quote;
  for (const char32_t c : text) {
    if (const std::string spelling = escape(c); spelling.empty()) {
      out += c;
    } else {
      Budget::spend(kEscapeCost);
      out += text_from(spelling, c & kTyped);
    }
  }
  out += quote;
}

void add_repr(Text& out, const Value& value) {
  const Budget::Level level;
  if (value.is_text()) {
    const bool doubled = value.text().find('\'') != Text::npos && value.text().find('"') == Text::npos;
    const char32_t quote = doubled ? '"' : '\'';
    add_quoted(out, value.text(), quote, [&](char32_t c) { return python_escape(c, quote); });
  } else if (const List* list = value.list()) {
    const bool tuple = list->kind == List::kTuple;
    out += tuple ? U"(" : U"[";
    for (const Value& element : list->items) {
      if (&element != list->items.data()) out += U", ";
      add_repr(out, element);
    }
    out += !tuple ? U"]" : list->items.size() == 1 ? U",)" : U")";
  } else if (const Dict* dict = value.dict()) {
    out += dict->is_object ? U"<Namespace {" : U"{";
    for (const Dict::Entry& entry : dict->entries()) {
      if (&entry != dict->entries().data()) out += U", ";
      add_repr(out, entry.first);
      out += U": ";
      add_repr(out, entry.second);
    }
    out += dict->is_object ? U"}>" : U"}";
  } else if (value.get<bool>()) {
    out += value.truth() ? U"True" : U"False";
  } else if (value.is_none() || value.is_undefined()) {
    out += value.is_none() ? U"None" : U"Undefined";
  } else {
    if (!value.is_number()) value.reject_as("something to print");
    out += number_text(value);
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void add(const Value& value) {
    const Budget::Level level;
    if (value.is_text()) {
      add_string(value.text());
    } else if (value.list()) {
      add_each(U"[]", value.list()->items, [&](const Value& element) { add(element); });
    } else if (value.is_mapping()) {
      LinkedList<Dict::Entry> entries(value.dict()->entries().begin(), value.dict()->entries().end());
      if (style_.sort_keys)
        entries.sort([](const Dict::Entry& a, const Dict::Entry& b) { return less(a.first, b.first); });
      add_each(U"{}", entries, [&](const Dict::Entry& entry) {
        add_string(entry.first.is_text() ? entry.first.text() : scalar_text(entry.first));
        out += style_.after_key;
        add(entry.second);
      });
    } else {
      out += scalar_text(value);
    }
  }

  Text out;

 private:
  static Text scalar_text(const Value& value) {
    if (value.is_none()) return U"null";
    if (value.get<bool>()) return value.truth() ? U"true" : U"false";
    if (!value.is_number()) value.reject_as("something that JSON can hold");
    if (std::isnan(value.real())) return U"NaN";
    if (std::isinf(value.real())) return value.real() > 0 ? U"Infinity" : U"-Infinity";
    return number_text(value);
  }

  void add_string(const Text& text) {
    add_quoted(out, text, '"', [&](char32_t c) { return json_escape(c, style_.ensure_ascii); });
  }

  void start_line() {
    if (!style_.indent) return;
    Budget::spend(4 * int64_t{depth_});
    out += '\n';
    for (int i = 0; i < depth_; i++) out += *style_.indent;
  }

  template <class Items, class AddOne>
  void add_each(TextView brackets, const Items& items, AddOne add_one) {
    out += brackets[0];
    depth_++;
    for (const auto& one : items) {
      if (&one != &items.front()) out += style_.between_items;
      start_line();
      add_one(one);
    }
    depth_--;
    if (!items.empty()) start_line();
    out += brackets[1];
  }

  const JsonStyle& style_;
  int depth_ = 0;
};

}  // namespace

Text str(const Value& value) {
  if (value.is_text()) return value.text();
  return value.is_undefined() ? Text() : repr(value);
}

Text repr(const Value& value) {
  Text out;
  add_repr(out, value);
  return out;
}

Text to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.add(value);
  return std::move(writer.out);
}

}  // namespace kgen::jinja
