baleen_library(model
  SOURCES activations.cpp decoder.cpp deepseek.cpp expert_bank.cpp ffn_model.cpp grouped_attention.cpp latent_attention.cpp llama.cpp mlp.cpp model.cpp
          moe.cpp projection.cpp weight_loader.cpp
  PUBLIC baleen_ops baleen_exchange baleen_checkpoint baleen_plan)
