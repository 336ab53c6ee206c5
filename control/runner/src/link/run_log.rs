//! The lines that a long-running agent logs about its runs.

use brownout_model::Frame;
use serde_json::json;

use crate::reporter::{LogLine, describe_fault_change};

/// Only the start and the end of a run or a fault are logged.
pub(super) fn line_for(run: &str, frame: &Frame) -> Option<LogLine> {
    let (text, fields) = match frame {
        Frame::Started { .. } => ("started".into(), json!({ "event": "run_started", "run": run })),
        Frame::Timeline { fault, .. } => {
            let fields = json!({
                "event": if fault.ended_by.is_some() { "fault_ended" } else { "fault_started" },
                "run": run,
                "proxy": fault.proxy,
                "kind": fault.kind,
                "ended_by": fault.ended_by,
            });
            (describe_fault_change(fault), fields)
        }
        Frame::Finished { run: report } => {
            let status = report.status.name();
            let text = match &report.reason {
                Some(reason) if reason != status => format!("{status}: {reason}"),
                _ => status.into(),
            };
            (text, json!({ "event": "run_finished", "run": run, "status": report.status }))
        }
        _ => return None,
    };
    Some(LogLine { text: format!("{run}: {text}"), fields })
}
