//! Reads a process group's members and resource use from `/proc`.

use std::fs;
use std::path::{Path, PathBuf};

/// Positions in `/proc/PID/stat`, counted from the field after the program's name.
const STATE_FIELD: usize = 0;
const GROUP_FIELD: usize = 2;
const THREADS_FIELD: usize = 17;

/// The `/proc` folders of the group's processes that are still running.
pub(crate) fn running_members(group_id: u32) -> Vec<PathBuf> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|folder| is_running_in(folder, group_id)).collect()
}

/// Named metrics, summed over the whole group.
pub(crate) fn resource_usage(group_id: u32) -> [(&'static str, f64); 2] {
    let mut pages = 0;
    let mut descriptors = 0;
    for folder in running_members(group_id) {
        pages += resident_pages(&folder).unwrap_or(0);
        descriptors += fs::read_dir(folder.join("fd")).map_or(0, Iterator::count);
    }
    let resident_bytes = pages * rustix::param::page_size();
    [("resident_bytes", resident_bytes as f64), ("descriptors", descriptors as f64)]
}

fn is_running_in(process_folder: &Path, group_id: u32) -> bool {
    let stat = fs::read(process_folder.join("stat")).unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    // The program's name comes first, and may itself contain ") ".
    let Some((_, fields)) = stat.rsplit_once(") ") else { return false };
    let field = |index| fields.split(' ').nth(index).unwrap_or_default();
    // A process whose main thread is a zombie keeps its ports open while another thread runs.
    let has_exited = field(STATE_FIELD) == "Z" && field(THREADS_FIELD) == "1";
    !has_exited && field(GROUP_FIELD).parse() == Ok(group_id)
}

fn resident_pages(process_folder: &Path) -> Option<usize> {
    let sizes = fs::read_to_string(process_folder.join("statm")).ok()?;
    sizes.split(' ').nth(1)?.parse().ok()
}
