//! Writes a load's latencies as an HdrHistogram interval log, in nanoseconds.

use std::time::Duration;

use brownout_policy::measure::Latencies;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::IntervalLogWriterBuilder;

use crate::Timestamp;

pub fn header(started_at: Timestamp) -> String {
    let start = started_at.ms() as f64 / 1e3;
    format!(
        "#[Histogram log format version 1.3]\n#[StartTime: {start:.3} (seconds since epoch)]\n#[BaseTime: {start:.3} (seconds since epoch)]\n\
         \"StartTimestamp\",\"Interval_Length\",\"Interval_Max\",\"Interval_Compressed_Histogram\"\n"
    )
}

/// Returns the line for one interval of the run. The times count from the run's start.
pub fn line(from_ms: u64, to_ms: u64, latencies: Latencies) -> Option<String> {
    let mut nanos = Histogram::<u64>::new(3).ok()?;
    for (micros, count) in Vec::from(latencies) {
        nanos.record_n(micros * 1_000, count).ok()?;
    }
    let (mut line, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let mut writer = IntervalLogWriterBuilder::new()
        .with_max_value_divisor(1e6)
        .begin_log_with(&mut line, &mut serializer)
        .ok()?;
    let start = Duration::from_millis(from_ms);
    let length = Duration::from_millis(to_ms.checked_sub(from_ms)?);
    writer.write_histogram(&nanos, start, length, None).ok()?;
    // Each writer begins with a comment, which the log needs only once.
    String::from_utf8(line).ok()?.lines().last().map(|line| format!("{line}\n"))
}
