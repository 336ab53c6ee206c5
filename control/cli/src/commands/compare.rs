//! `brownout compare`.

use std::path::Path;

use brownout_model::Run;
use brownout_model::compare::{Change, Comparison, compare};
use brownout_report::comparison::{markdown, text};
use serde_json::json;

use crate::client::{Client, Who};
use crate::exit::{Error, Exit};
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
    pub format: Option<Format>,
    #[command(flatten)]
    who: Who,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Markdown,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    let names = || parts(&args.before).into_iter().chain(parts(&args.after));
    let locally = |client: Option<&Client>| {
        let sides = [side(&args.before, client)?, side(&args.after, client)?];
        if let Some((wanted, runs)) =
            args.repeat.zip(sides.iter().find(|runs| Some(runs.len()) != args.repeat))
        {
            return Err(Error::refused(format!(
                "--repeat is {wanted}, and a side has {}; `run --repeat {wanted} --json` writes such a file",
                runs.len()
            )));
        }
        compare(&sides[0], &sides[1]).map_err(Error::refused)
    };
    let comparison: Comparison = if names().all(is_id) {
        let query = json!({ "before": args.before, "after": args.after, "repeat": args.repeat });
        args.who.act(output, |client| client.get("compare", &[]).query(&query).wait())?
    } else if names().any(is_id) {
        args.who.act(output, |client| locally(Some(client)))?
    } else {
        locally(None)?
    };
    let page = if args.format == Some(Format::Markdown) {
        markdown(&comparison)
    } else {
        text(&comparison, console::colors_enabled())
    };
    output.result(page, &comparison)?;
    Ok(if comparison.verdict == Change::Regressed { Exit::Failed } else { Exit::Passed })
}

fn parts(side: &str) -> Vec<&str> {
    if Path::new(side).exists() { vec![side] } else { side.split(',').map(str::trim).collect() }
}

fn is_id(name: &str) -> bool {
    name.starts_with("run_") && !name.contains(['.', '/']) && !Path::new(name).exists()
}

fn side(names: &str, client: Option<&Client>) -> Result<Vec<Run>, Error> {
    let read = |name| match client.filter(|_| is_id(name)) {
        Some(client) => client.get("runs/{}", &[name]).wait().map(|run| vec![run]),
        None => files::runs(Path::new(name)),
    };
    Ok(parts(names).into_iter().map(read).collect::<Result<Vec<_>, _>>()?.concat())
}
