find_package(nlohmann_json REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog REQUIRED)

baleen_library(server FUZZED
  SOURCES
    access.cpp api.cpp body.cpp call.cpp chat_prompt.cpp choice.cpp errors.cpp expert_dump.cpp
    expert_metrics.cpp expert_routes.cpp generation.cpp hand_off_fields.cpp hand_off_metrics.cpp job_fields.cpp
    json_writer.cpp live_status.cpp log.cpp metrics.cpp new_file.cpp openai_answer.cpp openai_request.cpp peers.cpp resume.cpp
    server.cpp sglang_generate.cpp shape_fields.cpp status.cpp ticket.cpp tokenize.cpp workers.cpp
  PUBLIC baleen_dashboard baleen_grammar baleen_http baleen_placement baleen_request baleen_text
  PRIVATE nlohmann_json::nlohmann_json prometheus-cpp::core spdlog::spdlog)
set_source_files_properties(status.cpp PROPERTIES COMPILE_DEFINITIONS BALEEN_VERSION="${PROJECT_VERSION}")
