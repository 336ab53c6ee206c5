//! Downloads a run's latencies to a file, as an HdrHistogram log.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use brownout_runner::{Client, Error, block_on};

pub struct HdrLogFile<'a> {
    path: &'a Path,
    file: File,
}

impl<'a> HdrLogFile<'a> {
    /// An existing file keeps its content until there is a log to replace it with.
    pub fn open(path: &'a Path) -> Result<Self, Error> {
        match File::options().write(true).create(true).truncate(false).open(path) {
            Ok(file) => Ok(Self { path, file }),
            Err(error) => Err(Error::refused(cannot_write(path, &error))),
        }
    }

    pub fn download(mut self, client: &Client, run_id: &str) -> Result<(), Error> {
        block_on(async {
            let mut response = client.get("runs/{}/hdr-log", &[run_id]).send().await?;
            // The file may be a pipe, which cannot be truncated.
            let _ = self.file.set_len(0);
            while let Some(chunk) = response.chunk().await.map_err(Error::internal)? {
                let written = self.file.write_all(&chunk);
                written.map_err(|error| Error::internal(cannot_write(self.path, &error)))?;
            }
            Ok(())
        })
    }
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}
