//! Writing the access log, as lines of JSON, on a thread of its own.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use brownout_proxy::io::now;
use brownout_proxy::journal::{Entry, Page};
use crossbeam_channel::{Receiver, Sender};
use serde_json::json;

use crate::Monitor;

/// Past this many pages waiting, entries are dropped and counted.
const BACKLOG: usize = 512;
const LAST_WRITES: Duration = Duration::from_secs(2);

/// Its thread ends once every sender is gone.
pub(crate) struct Writer(Receiver<()>);

pub(crate) fn open(path: &Path, monitor: Monitor) -> io::Result<(Sender<Page>, Writer)> {
    // Without waiting, or a pipe that nobody reads would hold up the control thread.
    let opened = File::options()
        .append(true)
        .create(true)
        .mode(0o640)
        .custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32)
        .open(path);
    let mut file = opened.map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot open the access log {}: {error}", path.display()),
        )
    })?;
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND)?;
    let ((sender, pages), (writing, ended)) =
        (crossbeam_channel::bounded::<Page>(BACKLOG), crossbeam_channel::bounded(0));
    std::thread::Builder::new().name("access-log".into()).spawn(move || {
        for Page { proxy, entries } in pages {
            let clocks = (SystemTime::now(), now());
            let lines: String = entries
                .iter()
                .map(|entry| line(&proxy, entry, clocks.0 - clocks.1.since(entry.began)))
                .collect();
            if file.write_all(lines.as_bytes()).is_err() {
                monitor.edit(|metrics| metrics.unlogged += entries.len() as u64);
            }
        }
        drop(writing);
    })?;
    Ok((sender, Writer(ended)))
}

impl Writer {
    pub fn finish(self) {
        let _ = self.0.recv_timeout(LAST_WRITES);
    }
}

fn line(proxy: &str, entry: &Entry, began: SystemTime) -> String {
    let mut fields = json!({
        "time": humantime::format_rfc3339_millis(began).to_string(),
        "proxy": proxy,
        "method": entry.method,
        "path": entry.path,
        "status": entry.status,
        "grpc_code": entry.grpc_code.map(|code| code.name()),
        "ms": entry.took.as_micros() as f64 / 1e3,
        "failed_by": entry.failure,
        "faulted": entry.is_faulted,
    });
    fields
        .as_object_mut()
        .into_iter()
        .for_each(|fields| fields.retain(|_, value| !value.is_null()));
    format!("{fields}\n")
}
