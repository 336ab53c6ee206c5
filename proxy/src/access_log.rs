//! What a shard notes for the access log. It hands over whole pages, and never waits for the writer.

use std::time::Duration;

use brownout_policy::measure::Failure;
use brownout_policy::{GrpcCode, Moment};
use crossbeam_channel::Sender;

const PAGE_ENTRIES: usize = 512;

/// One request, command or TCP connection. It holds no body, header or query.
#[derive(Debug, Default)]
pub struct Entry {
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

pub struct Page {
    pub proxy: String,
    pub entries: Vec<Entry>,
}

#[derive(Default)]
pub(crate) struct Journal {
    /// With the proxy's name. `None` if there is no access log.
    writer: Option<(Sender<Page>, String)>,
    entries: Vec<Entry>,
    dropped: u64,
}

impl Journal {
    pub fn send_to(&mut self, writer: Option<&Sender<Page>>, proxy: &str) {
        self.hand_over();
        self.writer = writer.map(|writer| (writer.clone(), proxy.into()));
    }

    #[inline]
    pub fn is_kept(&self) -> bool {
        self.writer.is_some()
    }

    pub fn note(&mut self, entry: Entry) {
        self.entries.push(entry);
        if self.entries.len() >= PAGE_ENTRIES {
            self.hand_over();
        }
    }

    /// Hands over what there is, and says how many entries found the writer behind since the last call.
    pub fn collect(&mut self) -> u64 {
        self.hand_over();
        std::mem::take(&mut self.dropped)
    }

    fn hand_over(&mut self) {
        let entries = std::mem::take(&mut self.entries);
        if let Some((writer, proxy)) = self.writer.as_ref().filter(|_| !entries.is_empty())
            && let Err(refused) = writer.try_send(Page { proxy: proxy.clone(), entries })
        {
            self.dropped += refused.into_inner().entries.len() as u64;
        }
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.hand_over();
    }
}
