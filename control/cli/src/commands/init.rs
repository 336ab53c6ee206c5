//! `brownout init`: drafts a policy, scenarios and a campaign for a project.

use std::path::PathBuf;

use brownout_campaign::init::{InitOptions, init};
use brownout_policy::address::HttpUrl;
use brownout_policy::counted;
use brownout_report::table;
use brownout_report::words::printable;
use brownout_runner::Error;

use crate::exit::Exit;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// The project. The drafts go to brownout/ in it
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Draft from this file, which holds what `brownout explore --map --json -- CMD` printed
    #[arg(long, value_name = "FILE")]
    map: Option<PathBuf>,
    /// A request to your service that makes it call its dependencies [default: the map's, or guessed from the source]
    #[arg(long)]
    url: Option<String>,
    /// That request's method [default: the map's, or guessed from the source]
    #[arg(long, ignore_case = true, value_parser = ["GET", "POST", "PUT", "PATCH", "DELETE"])]
    method: Option<String>,
    /// A command that starts your service [default: the Procfile's]
    #[arg(long, value_name = "CMD")]
    start: Option<String>,
    /// Where the first proxy listens. The others follow it
    #[arg(long, value_name = "PORT", default_value_t = 7001, value_parser = clap::value_parser!(u16).range(1..))]
    first_port: u16,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    // The URL is parsed here because clap's error would print it, and it may hold a password.
    let url = args.url.as_deref().map(HttpUrl::parse).transpose();
    let url = url.map_err(|reason| Error::refused(format!("--url: {reason}")))?;
    let options = InitOptions {
        map: args.map.clone(),
        url,
        method: args.method.clone(),
        start: args.start.clone(),
        first_port: args.first_port,
    };
    let report = init(&args.folder, &options)?;
    let mut rows =
        vec![["proxy", "protocol", "listens on", "upstream", "found in"].map(String::from)];
    rows.extend(report.dependencies.iter().map(|found| {
        [&found.name, found.protocol, &found.listen, &found.upstream, &found.found_in]
            .map(String::from)
    }));
    let kept = match report.kept.len() {
        0 => String::new(),
        count => {
            format!(", and left alone {count} that it had. Remove one to have it drafted again")
        }
    };
    let notes: String = report.notes.iter().map(|note| format!("  - {note}\n")).collect();
    let text = format!(
        "{}\nThe load is {}.\nWrote {} in {}{kept}.\n\n{notes}{}Read the drafts, and then: brownout campaign --dry-run\n",
        table(&rows),
        report.load,
        counted(report.written.len() as u64, "file"),
        args.folder.join("brownout").display(),
        if notes.is_empty() { "" } else { "\n" },
    );
    output.print_result(printable(&text), &report)?;
    Ok(Exit::Passed)
}
