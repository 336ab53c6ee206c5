//! The top-level arguments, and which function runs each command.

use brownout_runner::Error;
use clap::{CommandFactory, Parser, Subcommand};

use crate::auth::ApiCommand;
use crate::commands::{
    agent, agents, budget, campaign, capacity, check, compare, console, demo, explore, faults,
    findings, generate, history, init, journey, load, mcp, people, platform, replay, run, runs,
    scenarios, schedules, tokens, toxiproxy, trial, webhooks,
};
use crate::exit::Exit;
use crate::output::Output;
use crate::report_format::ReportFormat;

/// Learn what happens to your service when a neighbour is slow or loses an answer.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 passed, 1 failed or regressed, 2 bad input or refused, 3 inconclusive, error or cancelled.\n\
                  New here? Try `brownout demo`, and then `brownout explore -- YOUR TESTS`."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON document on stdout
    #[arg(long, global = true)]
    json: bool,
    /// With `json`, each line on stderr is a JSON object
    #[arg(long, global = true, value_enum, ignore_case = true, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

#[derive(Subcommand)]
enum Command {
    /// Show real runs against a built-in sample shop
    Demo(demo::Args),
    /// Find the bugs in an unchanged service, by faulting each call that its tests cause
    Explore(Box<explore::Args>),
    /// Validate policies and scenarios, and run nothing
    Check(check::Args),
    /// Serve a policy's proxies, and take runs on them, until stopped
    Agent(agent::Args),
    /// Run a scenario and print its verdict
    Run(Box<run::Args>),
    /// Send load to one URL, with no files
    Load(Box<load::Args>),
    /// Find the rate at which one URL stops meeting an objective
    Capacity(Box<capacity::Args>),
    /// Run an earlier run again, or send the requests of an access log or HAR file
    Replay(Box<replay::Args>),
    /// Draft a journey from a browser's HAR file
    Journey(journey::Args),
    /// Say what a change broke, from runs before and after it
    Compare(compare::Args),
    /// Draft a policy, the standard failures and a campaign for the project here
    Init(init::Args),
    /// Run every failure against one candidate, soak it, and keep the evidence
    Campaign(campaign::Args),
    /// Replay every failure against candidate repairs, and pick the one that holds
    Trial(Box<trial::Args>),
    /// Stand in for toxiproxy-server, with its flags, config file and API
    Toxiproxy(toxiproxy::Args),
    /// Serve the tools of the Model Context Protocol on stdin and stdout
    Mcp(mcp::Args),
    /// Add a fault by hand, see what is live, or stop everything
    Faults(ApiCommand<faults::Command>),
    /// List, read, follow, cancel and confirm runs
    Runs(ApiCommand<runs::Command>),
    /// Read and close what runs have found
    Findings(ApiCommand<findings::Command>),
    /// Keep scenarios on the platform
    Scenarios(ApiCommand<scenarios::Command>),
    /// Start runs on a timetable
    Schedules(ApiCommand<schedules::Command>),
    /// List, enrol and remove agents
    Agents(ApiCommand<agents::Command>),
    /// See or set what the account can spend
    Budget(ApiCommand<budget::Command>),
    /// Print a one-time link that signs in to the console of this machine's agent
    Console,
    /// See who did what
    Audit(history::AuditArgs),
    /// Print the account's events as they happen, a line of JSON each
    Events(history::EventsArgs),
    /// Send events to a URL
    Webhooks(ApiCommand<webhooks::Command>),
    /// Manage the account's people
    People(ApiCommand<people::Command>),
    /// Manage the account's API tokens
    Tokens(ApiCommand<tokens::Command>),
    /// Print shell completions, the manual page or a JSON Schema
    #[command(subcommand)]
    Generate(generate::Command),
    /// Serve many agents and accounts, or manage them as the operator
    Platform(platform::Args),
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Cli {
    pub fn from_process_args() -> Self {
        Self::parse_from(toxiproxy::with_double_dashes(std::env::args_os().collect()))
    }

    pub fn output(&self) -> Output {
        let format = if self.json { Some(ReportFormat::Json) } else { self.command.format() };
        Output::new(format.unwrap_or(ReportFormat::Text), self.log_format == Some(LogFormat::Json))
    }

    pub fn run(self, output: &Output) -> Result<Exit, Error> {
        match self.command {
            Command::Demo(args) => demo::run(&args, output),
            Command::Explore(args) => explore::run(&args, output),
            Command::Check(args) => check::run(&args, output),
            Command::Agent(args) => agent::run(&args, output),
            Command::Run(args) => run::run(&args, output),
            Command::Faults(command) => faults::run(&command, output),
            Command::Load(args) => load::run(&args, output),
            Command::Capacity(args) => capacity::run(&args, output),
            Command::Replay(args) => replay::run(&args, output),
            Command::Journey(args) => journey::run(&args, output),
            Command::Compare(args) => compare::run(&args, output),
            Command::Init(args) => init::run(&args, output),
            Command::Campaign(args) => campaign::run(&args, output),
            Command::Trial(args) => trial::run(&args, output),
            Command::Toxiproxy(args) => toxiproxy::run(&args, output),
            Command::Mcp(args) => mcp::run(&args, output),
            Command::Runs(api) => api.run(output, runs::run),
            Command::Findings(api) => api.run(output, findings::run),
            Command::Scenarios(api) => api.run(output, scenarios::run),
            Command::Schedules(api) => api.run(output, schedules::run),
            Command::Agents(api) => api.run(output, agents::run),
            Command::Budget(api) => api.run(output, budget::run),
            Command::Webhooks(api) => api.run(output, webhooks::run),
            Command::People(api) => api.run(output, people::run),
            Command::Tokens(api) => api.run(output, tokens::run),
            Command::Console => console::run(output),
            Command::Audit(args) => history::audit(&args, output),
            Command::Events(args) => history::events(&args, output),
            Command::Generate(command) => generate::run(&command, Self::command()),
            Command::Platform(args) => platform::run(&args, output),
        }
    }
}

impl Command {
    /// What the command's own `--format` asks for.
    fn format(&self) -> Option<ReportFormat> {
        match self {
            Self::Explore(args) => args.format,
            Self::Run(args) => args.launch.format,
            Self::Replay(args) => args.launch.format,
            Self::Compare(args) if args.format == Some(compare::ComparisonFormat::Json) => {
                Some(ReportFormat::Json)
            }
            Self::Runs(ApiCommand { command: runs::Command::Show { format, .. }, .. }) => *format,
            _ => None,
        }
    }
}
