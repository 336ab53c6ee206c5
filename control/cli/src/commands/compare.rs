//! `brownout compare`: compares runs from before and after a change.

use std::path::Path;

use brownout_model::Run;
use brownout_model::compare::{Change, Comparison, compare};
use brownout_report::comparison::{markdown, text};
use brownout_runner::{Client, Error};
use serde_json::json;

use crate::auth::AuthArgs;
use crate::exit::Exit;
use crate::files;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// A run's id, or a file that `--json` wrote. Commas join repeats
    before: String,
    /// The same, after the change
    after: String,
    /// Each id stands for this many stored runs, as `run --repeat` makes them: itself and those just before it
    #[arg(long, value_name = "N")]
    repeat: Option<usize>,
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true)]
    pub format: Option<ComparisonFormat>,
    #[command(flatten)]
    auth: AuthArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ComparisonFormat {
    Text,
    Json,
    Markdown,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    let sources = [split_sources(&args.before), split_sources(&args.after)].concat();
    let comparison: Comparison = if sources.iter().all(|source| is_run_id(source)) {
        let query = json!({ "before": args.before, "after": args.after, "repeat": args.repeat });
        args.auth.with_client(output, |client| {
            client.get("compare", &[]).query(&query).fetch_blocking()
        })?
    } else if sources.iter().any(|source| is_run_id(source)) {
        args.auth.with_client(output, |client| compare_locally(args, Some(client)))?
    } else {
        compare_locally(args, None)?
    };
    let page = if args.format == Some(ComparisonFormat::Markdown) {
        markdown(&comparison)
    } else {
        text(&comparison, console::colors_enabled())
    };
    output.print_result(page, &comparison)?;
    Ok(if comparison.verdict == Change::Regressed { Exit::Failed } else { Exit::Passed })
}

/// `client` is needed only if a run is named by its id.
fn compare_locally(args: &Args, client: Option<&Client>) -> Result<Comparison, Error> {
    let before = load_runs(&args.before, client)?;
    let after = load_runs(&args.after, client)?;
    for count in [before.len(), after.len()] {
        if let Some(wanted) = args.repeat
            && count != wanted
        {
            return Err(Error::refused(format!(
                "--repeat is {wanted}, and a side has {count}; `run --repeat {wanted} --json` writes such a file"
            )));
        }
    }
    compare(&before, &after).map_err(Error::refused)
}

/// Splits at commas, unless the whole argument is the name of a file.
fn split_sources(side: &str) -> Vec<&str> {
    if Path::new(side).exists() { vec![side] } else { side.split(',').map(str::trim).collect() }
}

fn is_run_id(name: &str) -> bool {
    name.starts_with("run_") && !name.contains(['.', '/']) && !Path::new(name).exists()
}

fn load_runs(side: &str, client: Option<&Client>) -> Result<Vec<Run>, Error> {
    let mut runs = Vec::new();
    for source in split_sources(side) {
        match client {
            Some(client) if is_run_id(source) => {
                runs.push(client.get_run(source).fetch_blocking()?)
            }
            _ => runs.extend(files::runs(Path::new(source))?),
        }
    }
    Ok(runs)
}
