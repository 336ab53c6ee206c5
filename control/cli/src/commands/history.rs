//! `brownout audit` and `brownout events`: print the account's audit log and its events.

use brownout_runner::Error;
use brownout_runner::events::{ServerEvent, subscribe_to_account};
use serde_json::json;

use crate::auth::AuthArgs;
use crate::exit::Exit;
use crate::flags::normalize_keyword;
use crate::listing::PagingArgs;
use crate::output::{Output, write_stdout};

#[derive(clap::Args)]
pub struct AuditArgs {
    /// Only this run's lines
    #[arg(long, value_name = "ID")]
    run: Option<String>,
    /// Such as run.start or run.confirm
    #[arg(long, value_parser = normalize_keyword)]
    action: Option<String>,
    #[command(flatten)]
    paging: PagingArgs,
    #[command(flatten)]
    auth: AuthArgs,
}

#[derive(clap::Args)]
pub struct EventsArgs {
    /// Start after this number, where 0 is the oldest that is kept [default: now]
    #[arg(long, value_name = "NUMBER")]
    after: Option<u32>,
    #[command(flatten)]
    auth: AuthArgs,
}

pub fn audit(args: &AuditArgs, output: &Output) -> Result<Exit, Error> {
    let query = json!({
        "run": args.run,
        "action": args.action,
        "limit": args.paging.limit,
        "cursor": args.paging.cursor,
    });
    let page = args
        .auth
        .with_client(output, |client| client.get("audit", &[]).query(&query).fetch_blocking())?;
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
    output.print_page(&page, columns, "nothing has been done yet")
}

/// Prints each event as one line of JSON, until stdout is closed or the process is stopped.
pub fn events(args: &EventsArgs, output: &Output) -> Result<Exit, Error> {
    args.auth.with_client(output, |client| {
        for received in subscribe_to_account(client, args.after) {
            let ServerEvent { id, data: mut event } = received?;
            if let Some(fields) = event.as_object_mut() {
                fields.insert("number".into(), id.into());
            }
            if !write_stdout(format_args!("{event}\n"))? {
                break;
            }
        }
        Ok(Exit::Passed)
    })
}
