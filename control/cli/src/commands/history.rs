//! `brownout audit` and `brownout events`.

use serde_json::json;

use crate::client::Who;
use crate::exit::{Error, Exit};
use crate::listing::Paging;
use crate::output::{Output, write_out};

#[derive(clap::Args)]
pub struct Audit {
    /// Only this run's lines
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Such as run.start or run.confirm
    #[arg(long, value_parser = super::word)]
    action: Option<String>,
    #[command(flatten)]
    paging: Paging,
    #[command(flatten)]
    who: Who,
}

#[derive(clap::Args)]
pub struct Events {
    /// Start after this number, where 0 is the oldest that is kept [default: now]
    #[arg(long, value_name = "NUMBER")]
    after: Option<u32>,
    #[command(flatten)]
    who: Who,
}

pub fn audit(args: &Audit, output: &Output) -> Result<Exit, Error> {
    let query = json!({ "run": args.run, "action": args.action, "limit": args.paging.limit, "cursor": args.paging.cursor });
    let page = args.who.act(output, |client| client.get("audit", &[]).query(&query).wait())?;
    let columns = [
        ("at", "/at"),
        ("who", "/who"),
        ("action", "/action"),
        ("run", "/run"),
        ("on", "/subject"),
        ("outcome", "/outcome"),
        ("targets", "/targets"),
        ("faults", "/faults"),
    ];
    output.page(&page, columns, "nothing has been done yet")
}

/// One line of JSON for each, until stopped.
pub fn events(args: &Events, output: &Output) -> Result<Exit, Error> {
    args.who.act(output, |client| {
        for heard in client.listen("events", "", args.after) {
            let (number, mut event) = heard?;
            event
                .as_object_mut()
                .into_iter()
                .for_each(|event| _ = event.insert("number".into(), number.into()));
            if !write_out(format_args!("{event}\n"))? {
                break;
            }
        }
        Ok(Exit::Passed)
    })
}
