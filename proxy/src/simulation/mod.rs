//! Runs a whole shard on a simulated clock and network, with no socket and no real wait.
//!
//! `seeded` makes up traffic, faults and disorder from a seed, and checks what must always hold.
//! `scripted` has tests of single behaviours, which can expect exact times.

mod peer;
mod scripted;
mod seeded;
mod wire;
mod world;
