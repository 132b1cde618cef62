#include <fmt/format.h>

#include <array>
#include <cmath>
#include <numeric>

#include "cli/balance.h"
#include "core/arithmetic.h"

namespace baleen {
namespace {

constexpr int kMargin = 60;
constexpr int kTop = 84;

// From blue at -1 through white to red at 1.
std::string colour(double position) {
  constexpr std::array kEven = {247.0, 247.0, 245.0};
  const std::array end = position < 0 ? std::array{33.0, 102.0, 172.0} : std::array{178.0, 24.0, 43.0};
  const double way = std::min(std::abs(position), 1.0);
  std::string text = "#";
  for (size_t i = 0; i < end.size(); ++i)
    text += fmt::format("{:02x}", std::lround(std::lerp(kEven[i], end[i], way)));
  return text;
}

// The least power of two that keeps labels this far apart.
int label_step(int cell, int apart) {
  int step = 1;
  while (step * cell < apart) step *= 2;
  return step;
}

class HeatMap {
 public:
  explicit HeatMap(const BalanceReport& report)
      : report_(report),
        cell_width_(ceil_div(440, report.target.blocks)),
        cell_height_(std::clamp(560 / report.counts.layers, 2, 24)),
        width_(cell_width_ * report.target.blocks),
        height_(cell_height_ * report.counts.layers) {
    for (int layer = 0; layer < report.counts.layers; ++layer) {
      for (const Forecast* forecast : {&report.before, &report.after})
        range_ = std::clamp(std::ceil(10 * peak_over_mean(forecast->loads[layer]) - 10) / 10, range_, 1.0);
    }
  }

  std::string draw() && {
    const int width = 2 * width_ + 5 * kMargin / 2;
    add(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
        R"(font-family="sans-serif" font-size="12" shape-rendering="crispEdges">)",
        width, kTop + height_ + 108);
    add(R"(<rect width="100%" height="100%" fill="white"/>)");
    add(R"(<text x="{}" y="30" font-size="17" font-weight="bold">Each rank's load over its layer's mean</text>)",
        kMargin);
    add(R"(<text x="{}" y="49">{} experts in {} slots on {} ranks. The lower bound is {:.3f}.</text>)",
        kMargin, report_.counts.width, report_.target.slots, report_.target.blocks, report_.lower_bound);
    panel(kMargin, report_.before, "Before");
    panel(2 * kMargin + width_, report_.after, fmt::format("After {} copies", report_.after.copies));
    legend(width / 2, kTop + height_ + 62);
    add("</svg>");
    return std::move(text_);
  }

 private:
  template <class... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    text_ += fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  void panel(int left, const Forecast& forecast, std::string_view title) {
    add(R"svg(<g transform="translate({} {})">)svg", left, kTop);
    add(R"(<text y="-9" font-size="14">{}: the busiest averages {:.3f}</text>)", title, forecast.imbalance);
    // Layers with no load show this.
    add(R"(<rect width="{}" height="{}" fill="#ccc"/>)", width_, height_);
    const int ranks = forecast.loads.width;
    for (int layer = 0; layer < forecast.loads.layers; ++layer) {
      const auto loads = forecast.loads[layer];
      const double mean = std::accumulate(loads.begin(), loads.end(), 0.0) / ranks;
      for (int rank = 0; mean > 0 && rank < ranks; ++rank) {
        add(R"(<rect x="{}" y="{}" width="{}" height="{}" fill="{}"><title>layer {}, rank {}: {:.3f}</title></rect>)",
            rank * cell_width_, layer * cell_height_, cell_width_, cell_height_,
            colour((loads[rank] / mean - 1) / range_), layer, rank, loads[rank] / mean);
      }
    }
    for (int node = 1; node < report_.target.nodes; ++node)
      add(R"(<path d="M{} 0v{}" stroke="#888"/>)", width_ / report_.target.nodes * node, height_);
    add(R"(<rect width="{}" height="{}" fill="none" stroke="#888"/>)", width_, height_);

    for (int layer = 0; layer < forecast.loads.layers; layer += label_step(cell_height_, 20))
      add(R"(<text x="-6" y="{}" text-anchor="end">{}</text>)", layer * cell_height_ + cell_height_ / 2 + 4,
          layer);
    for (int rank = 0; rank < ranks; rank += label_step(cell_width_, 40))
      add(R"(<text x="{}" y="{}" text-anchor="middle">{}</text>)", rank * cell_width_ + cell_width_ / 2,
          height_ + 16, rank);
    add(R"svg(<text transform="translate(-32 {}) rotate(-90)" text-anchor="middle">layer</text>)svg",
        height_ / 2);
    add(R"(<text x="{}" y="{}" text-anchor="middle">rank{}</text>)", width_ / 2, height_ + 34,
        report_.target.nodes > 1 ? " (lines part the nodes)" : "");
    add("</g>");
  }

  void legend(int centre, int top) {
    constexpr int kSteps = 10;  // on each side
    constexpr int kStepWidth = 16;
    for (int step = -kSteps; step <= kSteps; ++step) {
      const double position = static_cast<double>(step) / kSteps;
      const int x = centre + step * kStepWidth;
      add(R"(<rect x="{}" y="{}" width="{}" height="12" fill="{}"/>)", x - kStepWidth / 2, top, kStepWidth,
          colour(position));
      if (step % 5 != 0) continue;
      add(R"(<text x="{}" y="{}" text-anchor="middle">{:.2f}{}</text>)", x, top + 27, 1 + position * range_,
          step == kSteps && range_ == 1 ? " or more" : "");
    }
  }

  const BalanceReport& report_;
  int cell_width_;
  int cell_height_;
  int width_;  // of a panel
  int height_;
  double range_ = 0.1;  // how far from the mean the strongest colours are
  std::string text_;
};

}  // namespace

std::string to_svg(const BalanceReport& report) { return HeatMap(report).draw(); }

}  // namespace baleen
