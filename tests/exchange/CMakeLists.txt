baleen_test(exchange
  SOURCES cluster.cpp experts_test.cpp fault_test.cpp group_test.cpp moe_ranks.cpp sabotage.cpp
  LINKS baleen_exchange baleen_test_support)
