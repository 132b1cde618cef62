#pragma once
#include <algorithm>
namespace baleen::cuda {
extern int tuning[32];                                                                         // TUNE
inline int tune(int i, int usual) { return tuning[i] == 0 ? usual : std::max(tuning[i], 0); }  // TUNE
}  // namespace baleen::cuda
