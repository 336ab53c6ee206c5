//! End-to-end tests of the real binary. `BROWNOUT_TEST_DRIVER` chooses `io_uring` or `epoll`;
//! without it the binary chooses.

mod capacity;
mod checks;
mod cli;
mod compare;
mod conditions;
mod databases;
mod demo;
mod descendants;
mod endurance;
mod findings;
mod http;
mod http2;
mod http2_limits;
mod http_faults;
mod limits;
mod load;
mod menu;
mod operations;
mod platform;
mod reload;
mod replay;
mod safety;
mod support;
mod tcp;
mod tcp_faults;
mod verdicts;
