#pragma once

#include <string>
#include <string_view>

namespace baleen::eval {

// A picture on white, in pixels.
class Svg {
 public:
  Svg(int width, int height, std::string_view title);

  // `anchor` is start, middle or end.
  void text(double x, double y, std::string_view words, const char* anchor = "middle",
            std::string_view colour = "#222");
  void box(double x, double y, double width, double height, std::string_view colour);
  void line(double x1, double y1, double x2, double y2, std::string_view colour, bool dashed = false);
  void dot(double x, double y, std::string_view colour);

  std::string finish() const { return text_ + "</svg>\n"; }

 private:
  std::string text_;
};

}  // namespace baleen::eval
