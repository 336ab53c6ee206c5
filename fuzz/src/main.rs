//! libFuzzer's way in. `BROWNOUT_FUZZ` names the target.

#![no_main]

use std::sync::LazyLock;

use brownout_fuzz::{TARGETS, Target};

static CHOSEN: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("BROWNOUT_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("BROWNOUT_FUZZ names a target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    CHOSEN(input);
});
