"""What the suites and the benchmark share: engines, servers, and the checks made with them."""
