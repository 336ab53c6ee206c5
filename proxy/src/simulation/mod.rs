//! The data plane under a simulated clock and network.
