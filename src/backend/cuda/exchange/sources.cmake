target_sources(baleen_cuda PRIVATE
  exchange/exchange.cpp exchange/replies.cu exchange/shares.cu exchange/signals.cu exchange/tokens.cu)
