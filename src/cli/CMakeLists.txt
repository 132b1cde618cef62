find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)

baleen_library(cli
  SOURCES
    argument.cpp backends.cpp bench.cpp bench_flags.cpp bench_overlap.cpp chat.cpp commands.cpp config_file.cpp
    flag_reference.cpp flags.cpp help.cpp json_argument.cpp loading.cpp meeting.cpp model_flags.cpp
    parse_settings.cpp peer_flags.cpp plan.cpp plan_flags.cpp plan_report.cpp rank_flags.cpp
    bench_kernels.cpp bench_rank.cpp
    bench_rebalance.cpp expert_flags.cpp pretended_nodes.cpp resolve_ranks.cpp serve.cpp verify.cpp
    balance.cpp balance_flags.cpp balance_report.cpp balance_svg.cpp
    draft_flags.cpp eval.cpp eval_flags.cpp hand_off_flags.cpp route.cpp side_flags.cpp terms.cpp text_flags.cpp
    launch.cpp launch_flags.cpp launch/child.cpp launch/deployment.cpp launch/dry_run.cpp launch/job.cpp
    launch/kubernetes.cpp launch/recipe.cpp launch/slurm.cpp launch/supervisor.cpp launch/topology.cpp
    launch/variables.cpp launch/words.cpp
    chat/conversation.cpp chat/local_responder.cpp chat/remote_responder.cpp chat/terminal.cpp
  PUBLIC baleen_bench baleen_engine baleen_eval baleen_placement baleen_router baleen_server baleen_text
  PRIVATE baleen_audit baleen_checkpoint baleen_comm baleen_cpu baleen_cuda_sizes baleen_model baleen_profile
          $<TARGET_NAME_IF_EXISTS:baleen_cuda> nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)
baleen_embed(baleen_cli ${PROJECT_SOURCE_DIR}/recipes/models.yaml kBuiltInRecipes)

add_executable(baleen main.cpp)
target_link_libraries(baleen PRIVATE baleen_cli)
