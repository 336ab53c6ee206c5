//! Long runs and abuse. `bench/run endurance` runs these at full size on the release build, and shows their figures.

mod abuse;
mod clients;
mod soak;
mod stalls;

fn is_full_size() -> bool {
    std::env::var_os("BROWNOUT_TEST_FULL_SIZE").is_some()
}
