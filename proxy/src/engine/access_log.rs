//! What a shard collects for the access log. It hands over whole batches, and never waits for the writer.

use std::time::Duration;

use brownout_policy::measure::Failure;
use brownout_policy::{GrpcCode, Moment};
use crossbeam_channel::Sender;

const BATCH_ENTRIES: usize = 512;

/// One request, command or TCP connection. It holds no body, header or query.
#[derive(Debug, Default)]
pub struct AccessLogEntry {
    pub began: Moment,
    pub took: Duration,
    /// An HTTP method, or a database's command.
    pub method: Option<String>,
    /// A template, as in findings.
    pub path: Option<String>,
    pub status: Option<u16>,
    pub grpc_code: Option<GrpcCode>,
    pub failure: Option<Failure>,
    pub is_faulted: bool,
}

pub struct AccessLogBatch {
    pub proxy: String,
    pub entries: Vec<AccessLogEntry>,
}

/// The entries of one proxy on one shard that the writer has not been sent yet.
#[derive(Default)]
pub(super) struct AccessLog {
    /// The writer and the proxy's name. `None` if there is no access log.
    writer: Option<(Sender<AccessLogBatch>, String)>,
    entries: Vec<AccessLogEntry>,
    dropped_entries: u64,
}

impl AccessLog {
    pub fn set_writer(&mut self, writer: Option<&Sender<AccessLogBatch>>, proxy: &str) {
        self.send_batch();
        self.writer = writer.map(|writer| (writer.clone(), proxy.into()));
    }

    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.writer.is_some()
    }

    pub fn push(&mut self, entry: AccessLogEntry) {
        self.entries.push(entry);
        if self.entries.len() >= BATCH_ENTRIES {
            self.send_batch();
        }
    }

    /// Sends what there is. Returns how many entries the writer had no room for since the last call.
    pub fn flush(&mut self) -> u64 {
        self.send_batch();
        std::mem::take(&mut self.dropped_entries)
    }

    fn send_batch(&mut self) {
        let entries = std::mem::take(&mut self.entries);
        if let Some((writer, proxy)) = &self.writer
            && !entries.is_empty()
            && let Err(refused) = writer.try_send(AccessLogBatch { proxy: proxy.clone(), entries })
        {
            self.dropped_entries += refused.into_inner().entries.len() as u64;
        }
    }
}

impl Drop for AccessLog {
    fn drop(&mut self) {
        self.send_batch();
    }
}
