#include "server/ticket.h"

#include <charconv>
#include <ctime>

#include "core/error.h"

namespace baleen {
namespace {

std::optional<uint64_t> read_number(const http::Request& request, const char* name, uint64_t most) {
  const std::string_view text = request.header(name);
  if (text.empty()) return std::nullopt;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number > most)
    reject(name, "the header {} must be a whole number from 0 to {}", name, most);
  return number;
}

std::optional<Role> read_role(const http::Request& request) {
  constexpr const char* kName = "x-baleen-role";
  const std::string_view text = request.header(kName);
  if (text.empty()) return std::nullopt;
  if (text != "prefill" && text != "decode") reject(kName, "the header {} must be prefill or decode", kName);
  return text == "prefill" ? Role::kPrefill : Role::kDecode;
}

}  // namespace

Ticket read_ticket(const http::Request& request, std::string id, uint64_t seed) {
  const std::optional<uint64_t> created = read_number(request, "x-baleen-created", INT64_MAX);
  return {.id = std::move(id),
          .seed = read_number(request, "x-baleen-seed", UINT64_MAX).value_or(seed),
          .created = created ? static_cast<int64_t>(*created) : std::time(nullptr),
          .resumable = read_number(request, "x-baleen-resumable", 1) == 1,
          .role = read_role(request),
          .own_address = request.own_address};
}

}  // namespace baleen
