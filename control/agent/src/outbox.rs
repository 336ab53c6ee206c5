//! The control thread's way of sending messages to the platform.

use brownout_model::{Frame, FromAgent};
use crossbeam_channel::Sender;

pub(crate) struct Outbox(pub Sender<FromAgent>);

impl Outbox {
    /// A failure is ignored, because the control loop notices a closed link and ends the runs.
    pub fn send(&self, message: FromAgent) {
        let _ = self.0.send(message);
    }

    pub fn send_frame(&self, run_id: &str, frame: Frame) {
        self.send(FromAgent::Frame { run: run_id.into(), frame });
    }
}
