//! Chooses between the quick size of the long tests and their full size.

/// `tests/run` sets this variable. Plain `cargo test` does not, so that it takes only seconds.
pub fn is_full_size() -> bool {
    std::env::var("BROWNOUT_FULL_SIMULATIONS").is_ok_and(|value| value == "1")
}
