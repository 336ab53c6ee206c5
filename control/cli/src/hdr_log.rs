//! Downloads a run's latencies to a file, as an HdrHistogram log.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use brownout_campaign::atomic_file::temporary_beside;
use brownout_runner::{Client, Error, block_on};
use tempfile::TempPath;

pub struct HdrLogFile<'a> {
    path: &'a Path,
    file: File,
    /// Where `file` is until the log is whole. A pipe, a device or a link is written in place.
    temporary: Option<TempPath>,
}

impl<'a> HdrLogFile<'a> {
    /// An existing file keeps its content until there is a log to replace it with.
    pub fn open(path: &'a Path) -> Result<Self, Error> {
        let opened = if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            File::options()
                .write(true)
                .create(true)
                .truncate(false)
                .open(path)
                .map(|file| (file, None))
        } else {
            temporary_beside(path).map(|file| file.into_parts()).map(|(file, at)| (file, Some(at)))
        };
        let (file, temporary) =
            opened.map_err(|error| Error::refused(cannot_write(path, &error)))?;
        Ok(Self { path, file, temporary })
    }

    pub fn download(mut self, client: &Client, run_id: &str) -> Result<(), Error> {
        let failed = |error| Error::internal(cannot_write(self.path, &error));
        block_on(async {
            let mut response = client.get("runs/{}/hdr-log", &[run_id]).send().await?;
            // A pipe cannot be truncated.
            let _ = self.file.set_len(0);
            while let Some(chunk) = response.chunk().await.map_err(Error::internal)? {
                self.file.write_all(&chunk).map_err(failed)?;
            }
            Ok::<_, Error>(())
        })?;
        match self.temporary {
            Some(temporary) => temporary.persist(self.path).map_err(|error| failed(error.error)),
            None => Ok(()),
        }
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}
