//! What the kernel says of a process group.

use std::fs;
use std::path::PathBuf;

/// The folders under `/proc` of those that still run.
pub(crate) fn members(group: u32) -> Vec<PathBuf> {
    let is_member = |folder: &PathBuf| {
        let stat = fs::read(folder.join("stat")).unwrap_or_default();
        let stat = String::from_utf8_lossy(&stat);
        // The program's name comes before these, and may hold anything.
        let fields: Vec<_> = stat.rsplit(") ").next().unwrap_or_default().split(' ').collect();
        // A dead main thread keeps its ports open for as long as another thread is left.
        let is_gone = fields.first() == Some(&"Z") && fields.get(17) == Some(&"1");
        !is_gone && fields.get(2).and_then(|id| id.parse().ok()) == Some(group)
    };
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(is_member)
        .collect()
}

/// Metrics by name, for the whole group.
pub(crate) fn usage(group: u32) -> [(&'static str, f64); 2] {
    let (mut pages, mut descriptors) = (0, 0);
    for folder in members(group) {
        let sizes = fs::read_to_string(folder.join("statm")).unwrap_or_default();
        pages += sizes
            .split(' ')
            .nth(1)
            .and_then(|resident| resident.parse::<usize>().ok())
            .unwrap_or(0);
        descriptors += fs::read_dir(folder.join("fd")).map_or(0, Iterator::count);
    }
    [
        ("resident_bytes", (pages * rustix::param::page_size()) as f64),
        ("descriptors", descriptors as f64),
    ]
}
