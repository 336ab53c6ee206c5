//! The rows of a load's `data` file. A stored scenario keeps only their digest, since they may be accounts.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::attachments::FileReader;
use super::template::Columns;
use crate::file::{FilePath, Name, TableOr};
use crate::sha256_hex;

const MAX_DATA_BYTES: usize = 16 << 20;
const MAX_CELLS: usize = 2_000_000;
const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];

#[derive(Clone, Debug, PartialEq)]
pub enum DataFile {
    Unread(PathBuf),
    /// Only the process that read the file has the rows.
    Loaded(Arc<DataTable>),
    Digest(String),
}

/// It has at least one row, and each row has a value for every column.
#[derive(PartialEq)]
pub struct DataTable {
    pub columns: Vec<String>,
    rows: Vec<Vec<String>>,
    /// It is the same however the file was saved.
    pub digest: String,
}

impl DataFile {
    pub(super) fn columns(&self) -> Columns<'_> {
        match self {
            Self::Loaded(table) => Columns::Named(&table.columns),
            Self::Unread(_) | Self::Digest(_) => Columns::Unread,
        }
    }

    pub(super) fn attach(&mut self, folder: &Path, read: FileReader<'_>) -> Result<(), String> {
        if let Self::Unread(path) = self {
            let path = folder.join(path);
            let table = DataTable::parse(&read(&path, MAX_DATA_BYTES)?)
                .map_err(|why| format!("{}: {why}", path.display()))?;
            *self = Self::Loaded(Arc::new(table));
        }
        Ok(())
    }
}

impl DataTable {
    /// After the last row comes the first again.
    #[inline]
    pub fn row(&self, number: u64) -> &[String] {
        &self.rows[(number % self.rows.len() as u64) as usize]
    }

    /// Reads CSV as spreadsheets save it. An error never repeats a value.
    fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_DATA_BYTES {
            return Err(format!("a data file's limit is {} MiB", MAX_DATA_BYTES >> 20));
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        if is_malformed || text.contains('\0') {
            return Err("this is not UTF-8 text; save it as \"CSV UTF-8\"".into());
        }
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let mut reader = csv::ReaderBuilder::new();
        reader
            .delimiter(find_delimiter(&text)?)
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All);
        let (mut columns, mut rows) = (Vec::<String>::new(), Vec::new());
        for record in reader.from_reader(text.as_bytes()).into_records() {
            let record = record.map_err(|error| error.to_string())?;
            let line = record.position().map_or(0, csv::Position::line);
            let filled = record
                .iter()
                .collect_vec()
                .iter()
                .rposition(|cell| !cell.is_empty())
                .map_or(0, |last| last + 1);
            if filled == 0 || (columns.is_empty() && record[0].starts_with("sep=")) {
                continue;
            } else if columns.is_empty() {
                columns = record.iter().take(filled).map(String::from).collect();
            } else if filled > columns.len() || record.len() < columns.len() {
                return Err(format!(
                    "line {line} has {} values, and the first line names {} columns",
                    filled.max(record.len().min(columns.len())),
                    columns.len()
                ));
            } else if (rows.len() + 1) * columns.len() > MAX_CELLS {
                return Err(format!("a data file has at most {MAX_CELLS} values"));
            } else {
                rows.push(record.iter().take(columns.len()).map(String::from).collect());
            }
        }
        if !columns
            .iter()
            .filter(|name| !name.is_empty())
            .map(|name| name.to_lowercase())
            .all_unique()
        {
            return Err("two columns have the same name; the first line names the columns".into());
        }
        if rows.is_empty() {
            return Err("it needs a first line that names the columns, and at least one row".into());
        }
        let digest = sha256_hex(serde_json::json!([columns, rows]).to_string())[..16].into();
        Ok(Self { columns, rows, digest })
    }
}

/// The delimiter is the one that the first line has most of, outside quotes.
fn find_delimiter(text: &str) -> Result<u8, String> {
    let first_line = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    let unquoted = first_line.split('"').step_by(2).flat_map(str::bytes);
    let counts = unquoted.filter(|byte| DELIMITERS.contains(byte)).counts();
    match counts.into_iter().max_set_by_key(|(_, count)| *count)[..] {
        [] => Ok(b','),
        [(delimiter, _)] => Ok(delimiter),
        _ => Err("the first line does not show whether commas, semicolons or tabs part the columns; quote its names".into()),
    }
}

/// It shows no value.
impl std::fmt::Debug for DataTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DataTable").field("digest", &self.digest).finish_non_exhaustive()
    }
}

#[derive(Deserialize, Serialize)]
pub(super) struct RawDigest {
    pub digest: Name,
}

pub(super) type RawDataFile = TableOr<RawDigest, FilePath>;

impl From<RawDataFile> for DataFile {
    fn from(raw: RawDataFile) -> Self {
        match raw {
            TableOr::Table(raw) => Self::Digest(raw.digest.0),
            TableOr::Other(path) => Self::Unread(path.0),
        }
    }
}

impl From<&DataFile> for RawDataFile {
    fn from(file: &DataFile) -> Self {
        let digest = match file {
            DataFile::Unread(_) => "unread",
            DataFile::Loaded(table) => &table.digest,
            DataFile::Digest(digest) => digest,
        };
        Self::Table(RawDigest { digest: Name(digest.into()) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_alike_however_it_was_saved() {
        let clean =
            DataTable::parse("email,name\na@x.test,\"Doe, J; é\"\nb@x.test,\n".as_bytes()).unwrap();
        assert_eq!(clean.row(2), ["a@x.test", "Doe, J; é"]);
        let semicolons = "email;name\r\na@x.test;\"Doe, J; é\"\r\n;\r\n\r\nb@x.test;\r\n;\r\n";
        let utf_16 = "\u{feff}email\tname\r\na@x.test\tDoe, J; é\r\nb@x.test\t\r\n".encode_utf16();
        for saved in [
            semicolons.into(),
            format!("\u{feff}{semicolons}").into(),
            format!("sep=;\r\n{semicolons}").into(),
            semicolons.replace("\r\n", "\r").into(),
            ",,\n email , name ,\n\"a@x.test\",\"Doe, J; é\",\n b@x.test,,".into(),
            Vec::from_iter(utf_16.flat_map(u16::to_le_bytes)),
        ] {
            assert_eq!(
                DataTable::parse(&saved).unwrap(),
                clean,
                "{}",
                String::from_utf8_lossy(&saved)
            );
        }
    }

    #[test]
    fn an_unclear_file_is_refused_with_its_cause() {
        for (bytes, cause) in [
            (&b"a,b\n1,2,3\n"[..], "line 2 has 3 values"),
            (b"a,b\n1\n", "line 2 has 1 values"),
            (b"a,b;c\n1,2;3\n", "does not show whether"),
            (b"a,A\n1,2\n", "same name"),
            (b"a,b\n", "at least one row"),
            (b"a\n\xe9\n", "not UTF-8"),
        ] {
            assert!(DataTable::parse(bytes).unwrap_err().contains(cause), "{cause}");
        }
    }
}
