//! The evidence folder on disk. Its files are private, are written atomically, and have checksums.

use std::fs::{self, DirBuilder, File};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use brownout_policy::sha256_hex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use walkdir::WalkDir;

use super::format::{
    CHECKSUMS, EvidenceState, FORMAT_VERSION, KNOWN_ISSUES, MANIFEST, Manifest, REPORT,
    receipt_name,
};
use crate::candidate::Candidate;
use crate::error::{Error, Result};
use crate::secrets;

const MAX_FILE_BYTES: u64 = 64 << 20;
const TEMP_FILE_PREFIX: &str = ".unfinished";

pub(super) struct EvidenceFolder {
    pub path: PathBuf,
    pub manifest: Manifest,
    _lock: File,
}

fn lock_folder(path: &Path) -> Result<File> {
    let handle = File::open(path)
        .map_err(|error| Error::refused(format!("cannot read {}: {error}", path.display())))?;
    handle
        .try_lock()
        .map_err(|_| Error::refused(format!("another command is using {}", path.display())))?;
    Ok(handle)
}

/// Refuses links and paths that leave the folder, because the names come from an untrusted manifest.
fn read_inside(folder: &Path, name: &str) -> Result<Vec<u8>, String> {
    let path = folder.join(name);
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
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    Ok(bytes)
}

fn parse_json<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Result<T, String> {
    serde_json::from_slice(bytes)
        .map_err(|error| secrets::redact(&format!("{name} cannot be read: {error}")))
}

fn pretty_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string_pretty(value).map(|text| text + "\n").map_err(Error::internal)
}

impl EvidenceFolder {
    /// The folder is not evidence until [`Self::commit`] has written its manifest.
    pub fn create(path: &Path, candidate: Candidate) -> Result<Self> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .map_err(Error::cannot_write(path))?;
        let _lock = lock_folder(path)?;
        if fs::read_dir(path).map_err(Error::cannot_write(path))?.next().is_some() {
            return Err(Error::refused(format!(
                "{} is not empty, and holds no {MANIFEST}",
                path.display()
            )));
        }
        let manifest = Manifest {
            format: FORMAT_VERSION,
            state: EvidenceState::Draft,
            candidate,
            in_progress: None,
            files: [].into(),
        };
        Ok(Self { path: path.into(), manifest, _lock })
    }

    pub fn open(path: &Path) -> Result<Self> {
        let _lock = lock_folder(path)?;
        let not_evidence = |reason| {
            Error::refused(format!("{} is not a campaign's evidence: {reason}", path.display()))
        };
        let bytes = read_inside(path, MANIFEST).map_err(not_evidence)?;
        let untyped: serde_json::Value = parse_json(MANIFEST, &bytes).map_err(not_evidence)?;
        if untyped["format"].as_u64() > Some(FORMAT_VERSION.into()) {
            return Err(Error::refused(format!(
                "{} was written by a later version of Brownout",
                path.display()
            )));
        }
        Ok(Self {
            path: path.into(),
            manifest: parse_json(MANIFEST, &bytes).map_err(not_evidence)?,
            _lock,
        })
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>, String> {
        read_inside(&self.path, name)
    }

    pub fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<T, String> {
        parse_json(name, &self.read(name)?)
    }

    /// Writes a file with its secrets redacted. The next commit lists it in the manifest.
    pub fn add_redacted(&mut self, name: &str, text: &str) -> Result<()> {
        self.write(name, &secrets::redact(text))?;
        self.add_checksum(name)
    }

    pub fn add_redacted_json(&mut self, name: &str, value: &impl Serialize) -> Result<()> {
        self.add_redacted(name, &pretty_json(value)?)
    }

    pub fn add_checksum(&mut self, name: &str) -> Result<()> {
        let digest = sha256_hex(self.read(name).map_err(Error::Internal)?);
        self.manifest.files.insert(name.into(), digest);
        Ok(())
    }

    pub fn commit(&self) -> Result<()> {
        self.write(MANIFEST, &pretty_json(&self.manifest)?)?;
        self.write(CHECKSUMS, &self.checksums())
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path.join(name);
        let parent = path.parent().unwrap_or(&self.path);
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
            let mut file =
                tempfile::Builder::new().prefix(TEMP_FILE_PREFIX).tempfile_in(&self.path)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            File::open(parent)?.sync_all()
        };
        write().map_err(Error::cannot_write(&path))
    }

    /// Removes the files for attempt `number` that a killed process wrote but never committed.
    pub fn remove_uncommitted(&self, number: usize) {
        let prefixes =
            [TEMP_FILE_PREFIX.into(), format!("incidents/{number:04}-"), receipt_name(number)];
        for (name, _) in self.entries() {
            if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
                let _ = fs::remove_file(self.path.join(name));
            }
        }
    }

    /// The checksums, in the format that `sha256sum --check` reads.
    fn checksums(&self) -> String {
        let manifest = sha256_hex(self.read(MANIFEST).unwrap_or_default());
        let files = self.manifest.files.iter().map(|(name, digest)| (name.as_str(), digest));
        files
            .chain([(MANIFEST, &manifest)])
            .map(|(name, digest)| format!("{digest}  {name}\n"))
            .collect()
    }

    /// One hash that covers every file.
    pub fn seal(&self) -> String {
        sha256_hex(self.checksums())
    }

    /// Describes each listed file that is missing or no longer matches its checksum.
    pub fn altered_files(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for (name, digest) in &self.manifest.files {
            match self.read(name).map(sha256_hex) {
                Ok(actual) if actual == *digest => {}
                Ok(_) => problems.push(format!("{name} has been edited")),
                Err(reason) => problems.push(reason),
            }
        }
        problems
    }

    /// Describes every other problem: wrong checksums, unlisted files, loose permissions and secrets.
    pub fn audit_files(&self) -> Vec<String> {
        let mut found = Vec::new();
        if self.read(CHECKSUMS).ok() != Some(self.checksums().into_bytes()) {
            found.push(format!("{CHECKSUMS} does not match {MANIFEST}"));
        }
        for (name, mode) in self.entries() {
            // These two change until the evidence is final, and get their checksums then.
            let is_editable = [KNOWN_ISSUES, REPORT].contains(&&*name)
                && self.manifest.state != EvidenceState::Final;
            let is_expected = is_editable || [MANIFEST, CHECKSUMS].contains(&&*name);
            if !is_expected && !self.manifest.files.contains_key(&name) {
                found.push(format!("{name} is not part of the evidence"));
            } else if mode & 0o077 != 0 {
                found.push(format!("{name} has mode {:04o}, and needs 0600", mode & 0o777));
            }
            let bytes = self.read(&name).unwrap_or_default();
            for (line, secret_kind) in secrets::find(&encoding_rs::UTF_8.decode(&bytes).0) {
                found.push(format!("{name}:{line} holds {secret_kind}"));
            }
        }
        found
    }

    /// The name and mode of everything but folders. An unreadable entry is listed with mode 0.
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
