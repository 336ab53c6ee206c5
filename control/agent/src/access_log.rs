//! Writing the access log, as lines of JSON, on a thread of its own.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use brownout_proxy::io::now;
use brownout_proxy::{AccessLogBatch as Page, AccessLogEntry as Entry};
use crossbeam_channel::{Receiver, Sender};
use rustix::fs::{OFlags, fcntl_setfl};
use serde_json::json;

use crate::{Monitor, lock};

/// Past this many pages waiting, entries are dropped and counted.
const BACKLOG: usize = 512;
const LAST_WRITES: Duration = Duration::from_secs(2);

/// One thread for the agent's life, so that one that is stuck on a file is never joined by others.
pub(crate) struct AccessLog {
    pub pages: Sender<Page>,
    next_file: Arc<Mutex<Option<File>>>,
    ended: Receiver<()>,
}

pub(crate) fn open(path: &Path) -> io::Result<File> {
    // Without waiting, or a pipe that nobody reads would hold up the control thread.
    let opened = File::options()
        .append(true)
        .create(true)
        .mode(0o640)
        .custom_flags(OFlags::NONBLOCK.bits() as i32)
        .open(path);
    let file = opened.map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot open the access log {}: {error}", path.display()),
        )
    })?;
    fcntl_setfl(&file, OFlags::APPEND)?;
    Ok(file)
}

impl AccessLog {
    pub fn start(mut file: File, monitor: Monitor) -> io::Result<Self> {
        let ((pages, queue), (writing, ended)) =
            (crossbeam_channel::bounded::<Page>(BACKLOG), crossbeam_channel::bounded(0));
        let log = Self { pages, next_file: Arc::default(), ended };
        let next_file = log.next_file.clone();
        std::thread::Builder::new().name("access-log".into()).spawn(move || {
            for Page { proxy, entries } in queue {
                let (wall, monotonic, next) = (SystemTime::now(), now(), lock(&next_file).take());
                let lines: String = entries
                    .iter()
                    .map(|entry| line(&proxy, entry, wall - monotonic.since(entry.began)))
                    .collect();
                file = next.unwrap_or(file);
                if file.write_all(lines.as_bytes()).is_err() {
                    monitor.edit(|metrics| metrics.unlogged += entries.len() as u64);
                }
            }
            drop(writing);
        })?;
        Ok(log)
    }

    pub fn go_on_in(&self, file: File) {
        *lock(&self.next_file) = Some(file);
    }

    /// The shards must have let go of it.
    pub fn finish(self) {
        drop(self.pages);
        let _ = self.ended.recv_timeout(LAST_WRITES);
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
