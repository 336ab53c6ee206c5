//! Writes the access log, as lines of JSON, on a thread of its own.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use brownout_proxy::io::now;
use brownout_proxy::{AccessLogBatch, AccessLogEntry};
use crossbeam_channel::{Receiver, Sender};
use rustix::fs::{OFlags, fcntl_setfl};
use serde_json::json;

use crate::metrics::AgentMonitor;
use crate::sync::lock;

/// When this many pages wait for the writer, further entries are dropped and counted.
const MAX_QUEUED_PAGES: usize = 512;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The handle of the writer thread. One thread serves for the agent's whole life, so that a file
/// which blocks cannot make threads pile up.
pub(crate) struct AccessLog {
    pub pages: Sender<AccessLogBatch>,
    next_file: Arc<Mutex<Option<File>>>,
    writer_exited: Receiver<()>,
}

pub(crate) fn open(path: &Path) -> io::Result<File> {
    // The open must not block, or a pipe that nobody reads would hold up the control thread.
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
    pub fn start(mut file: File, monitor: AgentMonitor) -> io::Result<Self> {
        let (pages, queue) = crossbeam_channel::bounded::<AccessLogBatch>(MAX_QUEUED_PAGES);
        let (writer_alive, writer_exited) = crossbeam_channel::bounded(0);
        let log = Self { pages, next_file: Arc::default(), writer_exited };
        let next_file = log.next_file.clone();
        std::thread::Builder::new().name("access-log".into()).spawn(move || {
            for page in queue {
                if let Some(next) = lock(&next_file).take() {
                    file = next;
                }
                if file.write_all(json_lines(&page).as_bytes()).is_err() {
                    let dropped = page.entries.len() as u64;
                    monitor.update(|metrics| metrics.dropped_log_entries += dropped);
                }
            }
            drop(writer_alive);
        })?;
        Ok(log)
    }

    /// Writes the following pages to `file`.
    pub fn switch_to(&self, file: File) {
        *lock(&self.next_file) = Some(file);
    }

    /// Waits briefly for the queued pages to be written. The shards must have dropped their
    /// senders.
    pub fn finish(self) {
        drop(self.pages);
        let _ = self.writer_exited.recv_timeout(FLUSH_TIMEOUT);
    }
}

fn json_lines(page: &AccessLogBatch) -> String {
    let (wall_clock, monotonic) = (SystemTime::now(), now());
    let mut lines = String::new();
    for entry in &page.entries {
        lines += &json_line(&page.proxy, entry, wall_clock - monotonic.since(entry.began));
    }
    lines
}

fn json_line(proxy: &str, entry: &AccessLogEntry, began: SystemTime) -> String {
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
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    format!("{fields}\n")
}
