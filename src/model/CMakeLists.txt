baleen_library(model
  SOURCES decoder.cpp deepseek.cpp feed_forward.cpp grouped_attention.cpp latent_attention.cpp llama.cpp model.cpp
          projection.cpp weight_loader.cpp
  PUBLIC baleen_ops baleen_exchange baleen_checkpoint)
