//! The `brownout` command: arguments in, output and an exit code out.

mod args;
mod auth;
mod capture_flags;
mod commands;
mod document;
mod exit;
mod fault_wait;
mod files;
mod flags;
mod hdr_log;
mod listing;
mod output;
mod progress;
mod repeats;
mod report_format;
mod stderr;

use std::process::ExitCode;

use brownout_runner::Reporter;
use brownout_runner::command::supervisor;

use crate::args::Cli;

/// HTTP/2 allocates for every stream, so the allocator's speed matters to the proxy.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let mut argv = std::env::args_os();
    if argv.next().is_some_and(|name| name == supervisor::PROGRAM_NAME) {
        return supervisor::run(argv);
    }
    let cli = Cli::from_process_args();
    let output = cli.output();
    let outcome = cli.run(&output);
    output.flush_log_queue();
    outcome.unwrap_or_else(|error| output.print_error(&error)).into()
}
