//! Load that follows a recording. A stored scenario keeps only the recording's digest.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::attachments::{FileReader, RecordingParser};
use super::data::RawDigest;
use crate::file::{
    FilePath, GivenKeys, KeyError, Name, OptionalWrapper, TableOr, key_names, number_schema,
    wrapper,
};
use crate::recording::{MAX_RECORDING_BYTES, Recording, ReplayOptions};

const SPEEDS: RangeInclusive<f64> = 0.01..=10_000.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Replay(RecordingSource);

#[derive(Clone, Debug, PartialEq)]
enum RecordingSource {
    /// The file has not been read yet.
    File(PathBuf, ReplayOptions),
    /// Only the process that read the file has the recording itself.
    Loaded(Arc<Recording>),
    Digest(String),
}

impl Replay {
    pub fn recording(&self) -> Option<&Arc<Recording>> {
        match &self.0 {
            RecordingSource::Loaded(recording) => Some(recording),
            _ => None,
        }
    }

    /// Whether this was stored as the digest of `recording`.
    pub fn has_digest_of(&self, recording: &Recording) -> bool {
        matches!(&self.0, RecordingSource::Digest(digest) if *digest == recording.digest)
    }

    pub(super) fn attach(
        &mut self,
        folder: &Path,
        read: FileReader<'_>,
        parse_recording: RecordingParser,
    ) -> Result<(), String> {
        if let RecordingSource::File(path, options) = &self.0 {
            let path = folder.join(path);
            let bytes = read(&path, MAX_RECORDING_BYTES)?;
            let recording = parse_recording(&bytes, options)
                .map_err(|why| format!("{}: {why}", path.display()))?;
            self.0 = RecordingSource::Loaded(Arc::new(recording));
        }
        Ok(())
    }
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub(super) struct RawReplay {
    /// An access log or a HAR file
    // Only Brownout writes a digest, so editors are not told of that form.
    #[schemars(with = "Option<FilePath>")]
    replay: Option<TableOr<RawDigest, FilePath>>,
    /// A multiple of the recording's pace
    speed: Option<ReplaySpeed>,
    /// Also replay what is not a GET, HEAD or OPTIONS
    unsafe_methods: Option<bool>,
    /// Whose requests to take from a HAR file
    host: Option<Name>,
}

wrapper! {
    #[derive(Serialize)]
    struct ReplaySpeed(f64), number_schema(SPEEDS), |value| value.number(SPEEDS)
}

impl RawReplay {
    /// `given` holds the keys of the whole `[load]`.
    pub fn validate(self, given: &GivenKeys) -> Result<Option<Replay>, KeyError> {
        let source = match self.replay {
            Some(TableOr::Table(raw)) => RecordingSource::Digest(raw.digest.0),
            Some(TableOr::Other(path)) => {
                given.refuse_together("replay", &["rate", "duration"])?;
                let options = ReplayOptions {
                    speed: self.speed.inner_or(1.0),
                    unsafe_methods: self.unsafe_methods.unwrap_or(false),
                    host: self.host.map(|host| host.0.to_ascii_lowercase()),
                };
                RecordingSource::File(path.0, options)
            }
            None => {
                return match given.first_of(key_names::<Self>()) {
                    Some(key) => Err(KeyError::at(key, "this key goes with `replay`")),
                    None => Ok(None),
                };
            }
        };
        Ok(Some(Replay(source)))
    }
}

impl From<&Replay> for RawReplay {
    fn from(replay: &Replay) -> Self {
        let digest = match &replay.0 {
            RecordingSource::File(..) => "unread",
            RecordingSource::Loaded(recording) => &recording.digest,
            RecordingSource::Digest(digest) => digest,
        };
        let digest = RawDigest { digest: Name(digest.into()) };
        Self { replay: Some(TableOr::Table(digest)), ..Self::default() }
    }
}
