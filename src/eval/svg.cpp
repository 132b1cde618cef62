#include "eval/svg.h"

#include <fmt/format.h>

namespace baleen::eval {

Svg::Svg(int width, int height, std::string_view title)
    : text_(fmt::format(
          R"(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif" font-size="13">)"
          "\n",
          width, height)) {
  box(0, 0, width, height, "#fff");
  text(width / 2.0, 24, title);
}

void Svg::text(double x, double y, std::string_view words, const char* anchor, std::string_view colour) {
  text_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">)", x, y, anchor, colour);
  for (const char c : words) {
    const bool markup = c == '<' || c == '>' || c == '&';
    text_ +=
        markup ? fmt::format("&#{};", int{c}) : std::string(1, static_cast<unsigned char>(c) < ' ' ? ' ' : c);
  }
  text_ += "</text>\n";
}

void Svg::box(double x, double y, double width, double height, std::string_view colour) {
  text_ += fmt::format(R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" fill="{}"/>)"
                       "\n",
                       x, y, width, height, colour);
}

void Svg::line(double x1, double y1, double x2, double y2, std::string_view colour, bool dashed) {
  text_ += fmt::format(R"(<path d="M{:.1f} {:.1f}L{:.1f} {:.1f}" stroke="{}"{}/>)"
                       "\n",
                       x1, y1, x2, y2, colour, dashed ? R"( stroke-dasharray="5 4")" : "");
}

void Svg::dot(double x, double y, std::string_view colour) {
  text_ += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5" fill="{}"/>)"
                       "\n",
                       x, y, colour);
}

}  // namespace baleen::eval
