//! `brownout mcp`.

use std::path::PathBuf;

use crate::client::Who;
use crate::exit::{Error, Exit};
use crate::output::Output;
use crate::session::{Purpose, Session};
use crate::{files, mcp};

#[derive(clap::Args)]
#[command(after_help = "Over HTTP, `brownout agent` and `brownout platform` serve the same tools at /mcp.", mut_arg("person", |arg| arg.hide(true)))]
pub struct Args {
    /// Also serve this policy's proxies, as `brownout agent` would, for as long as the client stays
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    who: Who,
}

pub fn run(args: &Args, output: &Output) -> Result<Exit, Error> {
    if args.who.is_person() || output.is_json {
        return Err(Error::refused(
            "stdin and stdout are the client's here, so this takes neither --as nor --json; set BROWNOUT_TOKEN",
        ));
    }
    let session = args
        .policy
        .as_deref()
        .map(|path| Session::start(files::policy(path)?, Purpose::Serve, output))
        .transpose()?;
    output.print_notes_from_now_on()?;
    args.who.act(output, |client| {
        let (ending, ended) = crossbeam_channel::bounded(1);
        let serving = mcp::serve_stdio(client.clone());
        crate::state::runtime().spawn(async move { ending.send(serving.await) });
        let never = || (crossbeam_channel::never(), crossbeam_channel::never());
        let (stop, hangups) = session.as_ref().map_or_else(never, |session| (session.signals.first.clone(), session.signals.hangups.clone()));
        loop {
            crossbeam_channel::select! {
                recv(ended) -> served => return served.map_err(Error::broken)?.map(|()| Exit::Passed),
                recv(stop) -> _ => return Ok(Exit::Passed),
                recv(hangups) -> _ => session.iter().zip(&args.policy).for_each(|(session, file)| super::agent::reload(session, file, output)),
            }
        }
    })
}
