baleen_library(model
  SOURCES activations.cpp compressed_attention.cpp decoder.cpp deepseek.cpp deepseek_v4.cpp draft_input.cpp
          expert_bank.cpp ffn_model.cpp gpt_oss.cpp grouped_attention.cpp indexer.cpp junction.cpp
          latent_attention.cpp llama.cpp mlp.cpp model.cpp moe.cpp projection.cpp weight_loader.cpp
  PUBLIC baleen_ops baleen_exchange baleen_checkpoint baleen_plan)
