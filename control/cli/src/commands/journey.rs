//! `brownout journey`: drafts a journey from a browser's HAR file.

use std::path::PathBuf;

use brownout_policy::recording::MAX_RECORDING_BYTES;
use brownout_runner::Error;
use brownout_runner::files::read_up_to;
use serde_json::json;

use crate::exit::Exit;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// A HAR file, as a browser's network panel saves it
    file: PathBuf,
    /// Whose requests to take [default: the host of the first]
    #[arg(long)]
    host: Option<String>,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    let draft = brownout_loadgen::draft_journey(
        &read_up_to(&args.file, MAX_RECORDING_BYTES)?,
        args.host.as_deref(),
    );
    let draft = draft.map_err(|why| Error::refused(format!("{}: {why}", args.file.display())))?;
    output.print_result(&draft, &json!({ "scenario": draft }))?;
    Ok(Exit::Passed)
}
