//! One module for each command.

pub mod agent;
pub mod check;
pub mod demo;
pub mod faults;
pub mod load;
pub mod run;

/// For the commands that have no policy file to say it.
#[derive(clap::Args)]
pub struct DriverArg {
    /// How to do I/O; `auto` falls back to epoll where io_uring is denied
    #[arg(long, default_value = "auto", value_parser = ["auto", "io_uring", "epoll"], ignore_case = true)]
    driver: String,
}
