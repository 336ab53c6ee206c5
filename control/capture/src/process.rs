//! What is known about a captured process.

use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use brownout_policy::Moment;

const MAX_ANCESTORS: usize = 64;

/// Which of the user's commands a process descends from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ProcessTree {
    /// The command after `--`.
    Command,
    /// The command of `--start`.
    Service,
}

/// A process becomes known when it first connects or listens.
#[derive(Debug)]
pub struct Process {
    pub id: i32,
    /// The name of its executable, in lower case.
    pub program: String,
    pub tree: ProcessTree,
    /// The ids of its parent, and of that one's parents up to Brownout.
    pub ancestors: Vec<i32>,
    pub first_seen: Moment,
    pub ended: OnceLock<Moment>,
    has_listened: AtomicBool,
}

impl Process {
    pub fn new(
        id: i32,
        program: &str,
        tree: ProcessTree,
        ancestors: Vec<i32>,
        now: Moment,
    ) -> Self {
        let (ended, has_listened) = Default::default();
        Self { id, program: program.into(), tree, ancestors, first_seen: now, ended, has_listened }
    }

    pub(crate) fn inspect(id: i32, tree: ProcessTree, now: Moment) -> Self {
        let own_id = std::process::id().cast_signed();
        let parents =
            std::iter::successors(status_field(id, "PPid:"), |id| status_field(*id, "PPid:"));
        let ancestors = parents.take_while(|id| *id != own_id).take(MAX_ANCESTORS).collect();
        let executable = std::fs::read_link(format!("/proc/{id}/exe")).unwrap_or_default();
        let name =
            executable.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let is_plain = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        let program: String = name.chars().take_while(is_plain).take(40).collect();
        Self::new(id, if program.is_empty() { "process" } else { &program }, tree, ancestors, now)
    }

    /// Whether this is `other`, or was started by it.
    pub fn descends_from(&self, other: &Self) -> bool {
        self.id == other.id || self.ancestors.contains(&other.id)
    }

    pub fn has_listened(&self) -> bool {
        self.has_listened.load(Ordering::Relaxed)
    }

    pub fn note_listening(&self) {
        self.has_listened.store(true, Ordering::Relaxed);
    }
}

pub(crate) fn process_of_thread(thread: i32) -> Option<i32> {
    status_field(thread, "Tgid:")
}

/// A process in another network namespace has a loopback of its own, and cannot reach ours.
pub(crate) fn shares_our_network(id: i32) -> bool {
    let namespace =
        |name: &str| std::fs::metadata(format!("/proc/{name}/ns/net")).map(|file| file.ino()).ok();
    namespace(&id.to_string()) == namespace("self")
}

fn status_field(id: i32, name: &str) -> Option<i32> {
    let status = std::fs::read(format!("/proc/{id}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()
}
