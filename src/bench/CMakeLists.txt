find_package(nlohmann_json REQUIRED)
baleen_library(bench_data SOURCES arrays.cpp random_weight.cpp PUBLIC baleen_ops)

baleen_library(bench
  SOURCES bound.cpp decoding.cpp model_bench.cpp overlap_bench.cpp overlap_report.cpp rebalance_bench.cpp
          rebalance_report.cpp report.cpp trial.cpp verify.cpp verify_report.cpp
          rank/mirror.cpp rank/projection.cpp rank/rank_bench.cpp rank/rank_times.cpp
  PUBLIC baleen_engine
  PRIVATE baleen_bench_data baleen_runtime baleen_scheduler nlohmann_json::nlohmann_json)

baleen_library(exchange_bench
  SOURCES exchange_bench.cpp exchange_report.cpp exchange_rig.cpp
  PUBLIC baleen_ops
  PRIVATE baleen_exchange nlohmann_json::nlohmann_json)
target_link_libraries(baleen_bench PUBLIC baleen_exchange_bench)

baleen_library(experts_bench
  SOURCES experts_bench.cpp experts_report.cpp
  PUBLIC baleen_ops
  PRIVATE baleen_bench_data nlohmann_json::nlohmann_json)
target_link_libraries(baleen_bench PUBLIC baleen_experts_bench)

baleen_library(kernels_bench
  SOURCES kernels/attention.cpp kernels/cublaslt.cpp kernels/kernels_bench.cpp kernels/products.cpp kernels/report.cpp
          kernels/rows.cpp kernels/shapes.cpp
  PUBLIC baleen_bench_data
  PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_link_libraries(baleen_bench PUBLIC baleen_kernels_bench)

find_package(ucx REQUIRED)
baleen_library(serving_bench
  SOURCES bare_link.cpp route_bench.cpp serving_report.cpp stand_in.cpp transfer_bench.cpp
  PUBLIC baleen_ops
  PRIVATE baleen_http baleen_transfer nlohmann_json::nlohmann_json ucx::ucp)
target_link_libraries(baleen_bench PUBLIC baleen_serving_bench)
