//! The folder on disk: private files, written whole, each with a checksum.

use std::fs::{self, DirBuilder, File};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use brownout_policy::sha256_hex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use walkdir::WalkDir;

use super::format::{CHECKSUMS, FORMAT, KNOWN_ISSUES, MANIFEST, Manifest, REPORT, State};
use crate::candidate::Candidate;
use crate::error::{Error, Result};
use crate::scan;

const MAX_FILE_BYTES: u64 = 64 << 20;
const UNFINISHED: &str = ".unfinished";

pub(super) struct Folder {
    pub path: PathBuf,
    pub manifest: Manifest,
    _lock: File,
}

fn lock(path: &Path) -> Result<File> {
    let handle = File::open(path)
        .map_err(|error| Error::refused(format!("cannot read {}: {error}", path.display())))?;
    handle
        .try_lock()
        .map_err(|_| Error::refused(format!("another command is using {}", path.display())))?;
    Ok(handle)
}

fn read(folder: &Path, name: &str) -> Result<Vec<u8>, String> {
    let (path, mut bytes) = (folder.join(name), Vec::new());
    let unreadable = |error: std::io::Error| format!("{name} cannot be read: {error}");
    let is_inside =
        Path::new(name).components().all(|part| matches!(part, std::path::Component::Normal(_)));
    let metadata = path.symlink_metadata().map_err(unreadable)?;
    if !is_inside || !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(format!(
            "{name} is not a plain file of at most {} MiB in the folder",
            MAX_FILE_BYTES >> 20
        ));
    }
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    Ok(bytes)
}

fn parse<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T, String> {
    serde_json::from_slice(bytes)
        .map_err(|error| scan::redact(&format!("{name} cannot be read: {error}")))
}

fn pretty(value: &impl Serialize) -> Result<String> {
    serde_json::to_string_pretty(value).map(|text| text + "\n").map_err(Error::broken)
}

impl Folder {
    /// It counts as evidence from its first commit on.
    pub fn create(path: &Path, candidate: Candidate) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::writing(path))?;
        let _lock = lock(path)?;
        if fs::read_dir(path).map_err(Error::writing(path))?.next().is_some() {
            return Err(Error::refused(format!(
                "{} is not empty, and holds no {MANIFEST}",
                path.display()
            )));
        }
        let manifest = Manifest {
            format: FORMAT,
            state: State::Draft,
            candidate,
            under_way: None,
            files: [].into(),
        };
        Ok(Self { path: path.into(), manifest, _lock })
    }

    pub fn open(path: &Path) -> Result<Self> {
        let _lock = lock(path)?;
        let foreign =
            |why| Error::refused(format!("{} is not a campaign's evidence: {why}", path.display()));
        let bytes = read(path, MANIFEST).map_err(foreign)?;
        if parse::<serde_json::Value>(MANIFEST, &bytes).map_err(foreign)?["format"].as_u64()
            > Some(FORMAT.into())
        {
            return Err(Error::refused(format!(
                "{} was written by a later version of Brownout",
                path.display()
            )));
        }
        Ok(Self { path: path.into(), manifest: parse(MANIFEST, &bytes).map_err(foreign)?, _lock })
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>, String> {
        read(&self.path, name)
    }

    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<T, String> {
        parse(name, &self.read(name)?)
    }

    /// Writes a file without what it must not hold, for the next commit to list.
    pub fn put(&mut self, name: &str, text: &str) -> Result<()> {
        self.write(name, &scan::redact(text))?;
        self.adopt(name)
    }

    pub fn put_json(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.put(name, &pretty(value)?)
    }

    pub fn adopt(&mut self, name: &str) -> Result<()> {
        let digest = sha256_hex(self.read(name).map_err(Error::Broken)?);
        self.manifest.files.insert(name.into(), digest);
        Ok(())
    }

    pub fn commit(&self) -> Result<()> {
        self.write(MANIFEST, &pretty(&self.manifest)?)?;
        self.write(CHECKSUMS, &self.checksums())
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path.join(name);
        let parent = path.parent().unwrap_or(&self.path);
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
            let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&self.path)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            File::open(parent)?.sync_all()
        };
        write().map_err(Error::writing(&path))
    }

    /// Clears away what a process that was killed before its commit had written for attempt `number`.
    pub fn sweep(&self, number: usize) {
        let own =
            [UNFINISHED.into(), format!("incidents/{number:04}-"), super::receipt_name(number)];
        for (name, _) in
            self.entries().filter(|(name, _)| own.iter().any(|start| name.starts_with(start)))
        {
            let _ = fs::remove_file(self.path.join(name));
        }
    }

    /// As `sha256sum --check` reads them.
    fn checksums(&self) -> String {
        let manifest = sha256_hex(self.read(MANIFEST).unwrap_or_default());
        let files = self.manifest.files.iter().map(|(name, digest)| (name.as_str(), digest));
        files
            .chain([(MANIFEST, &manifest)])
            .map(|(name, digest)| format!("{digest}  {name}\n"))
            .collect()
    }

    pub fn seal(&self) -> String {
        sha256_hex(self.checksums())
    }

    /// Listed files that are not as they were written.
    pub fn damage(&self) -> Vec<String> {
        let check = |(name, digest): (&String, &String)| match self.read(name) {
            Ok(bytes) => (sha256_hex(bytes) != *digest).then(|| format!("{name} has been edited")),
            Err(why) => Some(why),
        };
        self.manifest.files.iter().filter_map(check).collect()
    }

    /// All else that is wrong with the files as files.
    pub fn stray_matter(&self) -> Vec<String> {
        let mut found = Vec::new();
        if self.read(CHECKSUMS).ok() != Some(self.checksums().into_bytes()) {
            found.push(format!("{CHECKSUMS} does not match {MANIFEST}"));
        }
        for (name, mode) in self.entries() {
            // These two change until the evidence is final, and get their checksums then.
            let is_open =
                [KNOWN_ISSUES, REPORT].contains(&&*name) && self.manifest.state != State::Final;
            let is_own = is_open || [MANIFEST, CHECKSUMS].contains(&&*name);
            if !is_own && !self.manifest.files.contains_key(&name) {
                found.push(format!("{name} is not part of the evidence"));
            } else if mode & 0o077 != 0 {
                found.push(format!("{name} has mode {:04o}, and needs 0600", mode & 0o777));
            }
            let text =
                encoding_rs::UTF_8.decode(&self.read(&name).unwrap_or_default()).0.to_string();
            found.extend(
                scan::find(&text).map(|(line, what)| format!("{name}:{line} holds {what}")),
            );
        }
        found
    }

    /// All but folders, each with its mode. What cannot be looked at is listed too.
    fn entries(&self) -> impl Iterator<Item = (String, u32)> + use<> {
        let root = self.path.clone();
        WalkDir::new(&root).min_depth(1).sort_by_file_name().into_iter().filter_map(move |entry| {
            let (path, mode) = match entry {
                Ok(entry) if entry.file_type().is_dir() => return None,
                Ok(entry) => (
                    entry.path().to_owned(),
                    entry.metadata().map_or(0, |metadata| metadata.permissions().mode()),
                ),
                Err(error) => (error.path()?.to_owned(), 0),
            };
            Some((path.strip_prefix(&root).ok()?.to_string_lossy().into_owned(), mode))
        })
    }
}
